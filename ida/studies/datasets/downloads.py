"""Downloading an archive, resumably, and unpacking its images safely."""

from functools import partial
from pathlib import Path

from ida.console import progress_bar
from ida.data.archives import unpack
from ida.data.folders import is_image_name
from ida.errors import DataError

_RETRIES = 2
_TIMEOUT = (15, 60)
"""Seconds to connect, and to wait for the next bytes."""


def download(url: str, file: Path) -> None:
    """Fetch `url` to `file`. A cut transfer leaves a part beside it, and goes on from there."""
    # gdown serves plain addresses too, and gets past Google Drive's confirmation page.
    import gdown

    file.parent.mkdir(parents=True, exist_ok=True)
    with progress_bar(f"Downloading {file.name}", None, "B", unit_scale=True) as bar:

        def show(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        transfer = partial(
            gdown.download,
            url,
            str(file),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=show,
            timeout=_TIMEOUT,
            retries=_RETRIES,
        )
        try:
            try:
                transfer()
            except gdown.DownloadError as error:
                if "byte range" not in str(error):
                    raise
                # This server cannot resume, so the part that is kept would block it for ever.
                for part in file.parent.glob(f"{file.name}*.part"):
                    part.unlink()
                transfer()
        except (OSError, gdown.DownloadError) as error:
            raise DataError(" ".join(str(error).split())[:160]) from error


def unpack_images(archive: Path, folder: Path) -> None:
    """Write a zip or tar file's images under `folder`."""
    unpack(archive, folder, is_image_name)
