"""The addresses under which Label Studio exports images, and the files that they stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from ida.data.wording import quoted
from ida.errors import DataError

_UPLOAD = re.compile(r"(?:.*/)?upload/[0-9]+/[0-9a-f]{8}-([^/]+)")
_LOCAL_FILE = re.compile(r".*/data/local-files/\?d=(.+)")


def local_path(path: str) -> str:
    """That of a file which was served where it lay. Any other path stays as it is."""
    match = _LOCAL_FILE.fullmatch(path)
    return unquote(match[1]) if match else path


def are_uploads(paths: list[str]) -> bool:
    return all(map(_UPLOAD.fullmatch, paths))


def originals(paths: list[str], table: Path, files: Iterable[Path]) -> dict[str, str]:
    """The one among `files` that each upload was made from. Empty where none is."""
    by_name = defaultdict(list)
    for file in files:
        by_name[_as_stored(file.name)].append(str(file))
    uploads = defaultdict(list)
    for path in dict.fromkeys(paths):
        uploads[_as_stored(unquote(path.rpartition("/")[2].partition("-")[2]))].append(path)
    if not uploads.keys() & by_name.keys():
        return {}
    for name, upload in uploads.items():
        if len(upload) > 1 or len(by_name[name]) > 1:
            raise DataError(
                f"'{table}' names uploads to Label Studio, and several uploads or files are called "
                f"{quoted([name])}. Give --root (the setting root) Label Studio's own folder "
                "'media', where their names differ."
            )
    return {upload[0]: (by_name[name] or upload)[0] for name, upload in uploads.items()}


def _as_stored(name: str) -> str:
    """An upload's name has lost its spaces and its punctuation."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
