"""The published image sets: what each holds, where it is offered, and how it is recognised."""

import csv
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ida.data.domain import Domain
from ida.data.folders import is_image_name, samples_of, visible
from ida.data.identities import identified
from ida.files import digest_of

_CALTECH_CLASSES = {
    "003": "backpack",
    "224": "bike",
    "027": "calculator",
    "101": "headphones",
    "045": "keyboard",
    "127": "laptop_computer",
    "046": "monitor",
    "047": "mouse",
    "041": "mug",
    "238": "projector",
}
OFFICE_CALTECH_CLASSES = frozenset(_CALTECH_CLASSES.values()) - {"backpack"} | {"back_pack"}
_DIGESTS = {
    "amazon": "550458864343e4df7a6a5cc75b1badfad8d29d80fd1f83c796c67a1322a98f0c",
    "dslr": "d059cee58ebd734657b80babcf680f9ecb2e0781d49712c3610bc7c2b598c690",
    "webcam": "815a124f7d9d7911d07e52686fe6b52d7e2952db3b3a54b7b6d1ab9095ade47e",
    "caltech": "0284d33fc864d4e587680e4811d7f18c54171ff30dba762bde6aada859519983",
    "art": "18ffded65645eddc5aaa1dd1e406802249c37d48f93b2f55705468e562dd47fb",
    "clipart": "c807c6e9d634da7549c1cd6352d3dd55150feba7d58821b61bc6b9ea482cea88",
    "product": "f900fd66583946803ad35301be9f0eb0bb72376f4754abdcc003f6275e3efdf6",
    "real_world": "dca3890b67570e65de6889315ad5b6a1bc13e20cfc0d7fde1159745d7b2350aa",
}


class Source(NamedTuple):
    archive: str
    """The name that a browser saves it under."""
    url: str


@dataclass(frozen=True)
class ImageSet:
    """One domain's files."""

    folder: str
    """Its place under the workspace's raw data."""
    count: int
    digest: str
    """Of the sorted pairs of `<class>/<file>` and file hash, or of the names alone."""
    sources: tuple[Source, ...]
    names_only: bool = False
    is_caltech: bool = False
    table: str = ""
    """Where the images lie in one folder: the table beside it, with their labels and sequences."""

    def find(self, root: Path) -> dict[str, str] | None:
        """The set's files by `<class>/<file>`, from wherever under `root` they lie complete."""
        for folders in _folder_groups(root, depth=6):
            for files in (self._files_in(folders), self._files_listed(folders[0].parent)):
                if len(files) == self.count and self._digest_of(files) == self.digest:
                    return files
        return None

    def _files_listed(self, folder: Path) -> dict[str, str]:
        """Each file's name starts with its sequence, which class folders would lose."""
        if not (self.table and (folder / self.table).is_file()):
            return {}
        with (folder / self.table).open(encoding="utf-8", errors="replace", newline="") as file:
            rows = list(csv.DictReader(file))
        paths = (folder / (row.get("path") or "") for row in rows)
        files = {
            f"{row.get('label')}/{row.get('sequence')}-{path.name}": str(path)
            for row, path in zip(rows, paths, strict=True)
            if path.is_file()
        }
        return dict(sorted(files.items()))

    def _files_in(self, classes: list[Path]) -> dict[str, str]:
        files = {}
        for folder in classes:
            for entry in visible(folder):
                # Every copy of Caltech names its folders anew, but the files keep their numbers.
                label = _CALTECH_CLASSES.get(entry.name[:3]) if self.is_caltech else folder.name
                if label and is_image_name(entry.name):
                    files[f"{label}/{entry.name}"] = entry.path
        return dict(sorted(files.items()))

    def _digest_of(self, files: dict[str, str]) -> str:
        if self.names_only:
            return digest_of(list(files))
        images = Domain("", samples_of((path, name) for name, path in files.items()))
        return digest_of([(s.label, s.digest) for s in identified(images, None).samples])


def _folder_groups(root: Path, depth: int) -> Iterator[list[Path]]:
    """The subfolders of each folder, which may be a domain's classes."""
    folders = [Path(e) for e in visible(root) if e.is_dir()] if root.is_dir() else []
    folders = [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
    # A mirror may hold far larger sets, which are not worth listing. Caltech-256 has 257 folders.
    if 0 < len(folders) <= 300:
        yield folders
        for folder in folders if depth else ():
            yield from _folder_groups(folder, depth - 1)


def _drive(archive: str, query: str) -> Source:
    """`confirm` gets past Google Drive's page about large files."""
    address = "https://drive.usercontent.google.com/download"
    return Source(archive, f"{address}?id={query}&export=download&confirm=t")


def _tsinghua(name: str, key: str) -> Source:
    return Source(f"{name}.tgz", f"https://cloud.tsinghua.edu.cn/f/{key}/?dl=1")


def _github(owner: str, name: str, commit: str) -> Source:
    url = f"https://github.com/{owner}/{name}/archive/{commit}.tar.gz"
    return Source(f"{name}-{commit}.tar.gz", url)


def _office31(name: str, count: int, key: str) -> ImageSet:
    sources = (
        _drive(
            "domain_adaptation_images.tar.gz",
            "0B4IapRTv9pJ1WGZVd1VDMmhwdlE&resourcekey=0-gNMHVtZfRAyO_t2_WrOunA",
        ),
        _github("syorami", "DDC-transfer-learning", "9090f7fdd7c1"),
        _tsinghua(name, key),
    )
    return ImageSet(f"office31/{name}", count, _DIGESTS[name], sources)


def _office_home(name: str, count: int, key: str) -> ImageSet:
    archive = "OfficeHomeDataset_10072016.zip"
    sources = (
        _drive(archive, "0B81rNlvomiwed0V1YUxQdC1uOTg&resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw"),
        _drive(archive, "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),
        _tsinghua(name, key),
    )
    return ImageSet(f"office-home/{name}", count, _DIGESTS[name.lower()], sources, names_only=True)


IMAGE_SETS = {
    "amazon": _office31("amazon", 2817, "ec12dfcddade43ab8101"),
    "dslr": _office31("dslr", 498, "a41d818ae2f34da7bb32"),
    "webcam": _office31("webcam", 795, "8a41009a166e4131adcd"),
    "caltech": ImageSet(
        "caltech10",
        1123,
        _DIGESTS["caltech"],
        (
            _github("ChristophRaab", "Office_Caltech_DA_Dataset", "91ad5c3f5b7b"),
            _tsinghua("caltech", "eea518fa781a41d1b20e"),
            Source(
                "256_ObjectCategories.tar",
                "https://data.caltech.edu/records/nyy15-4j048/files/256_ObjectCategories.tar",
            ),
        ),
        is_caltech=True,
    ),
    "art": _office_home("Art", 2427, "6a006656b9a14567ade2"),
    "clipart": _office_home("Clipart", 4365, "ae88aa31d2d7411dad79"),
    "product": _office_home("Product", 4439, "f219b0ff35e142b3ab48"),
    "real_world": _office_home("Real_World", 4357, "6c19f3f15bb24ed3951a"),
}
