"""HEIC, as phones save it. Its decoder is an extra, because of its licence."""

from typing import IO

from ida.data.decoders.header import Header, Refused, of_pillow

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")


def header_of(file: IO[bytes], start: bytes) -> Header | None:
    brands = start[8 : int.from_bytes(start[:4])]
    if start[4:8] != b"ftyp" or not brands.startswith(_BRANDS) or b"avif" in brands:
        return None
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError:
        raise Refused(
            "it is a HEIC image, whose decoder is the extra 'heic'; run `pip install pillow-heif`, "
            "or convert it to JPEG"
        ) from None
    image = HeifImageFile(file)
    return Header(image.size, lambda: of_pillow(image))
