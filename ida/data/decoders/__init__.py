"""One decoder for each family of image files. A file's first bytes choose it, never its name.

A decoder imports its library only when it meets a file, so that a bundle runs on Pillow alone.
"""

from typing import IO

from ida.data.decoders import common, dicom, heif, jpeg, tiff
from ida.data.decoders.header import Header

_DECODERS = (jpeg.header_of, dicom.header_of, tiff.header_of, heif.header_of)
"""Each gives None for a file that is not its own."""


def read_header(file: IO[bytes]) -> Header:
    file.seek(0)
    start = file.read(1024)
    for header_of in _DECODERS:
        file.seek(0)
        if header := header_of(file, start):
            return header
    file.seek(0)
    return common.header_of(file, start)
