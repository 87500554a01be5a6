"""The built-in domains, and getting them into a workspace."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ida.console import log, progress_bar
from ida.data.domain import Domain
from ida.data.folders import files_under, is_image_name, samples_of, visible
from ida.data.identities import identified
from ida.data.layouts.archives import unpack
from ida.data.wording import indented, quoted
from ida.errors import DataError, unknown_name
from ida.files import atomic
from ida.studies.datasets import digits
from ida.studies.datasets.published import IMAGE_SETS, OFFICE_CALTECH_CLASSES, ImageSet, Source
from ida.studies.datasets.real_shifts import CREDITS, REAL_SHIFTS, SAMPLES
from ida.studies.datasets.wide_gaps import WIDE_GAPS
from ida.workspace import Workspace

_DRAWN = digits.COUNTS | {reference: gap.size for reference, gap in WIDE_GAPS.items()}
"""The domains that are made here, and their sizes."""
DOMAINS: tuple[str, ...] = (
    *digits.COUNTS,
    *(f"office31/{name}" for name in ("amazon", "dslr", "webcam")),
    *(f"office-caltech10/{name}" for name in ("amazon", "caltech", "dslr", "webcam")),
    *(f"office-home/{name}" for name in ("art", "clipart", "product", "real_world")),
    *WIDE_GAPS,
    *SAMPLES,
)
_RETRIES = 2
_TIMEOUT = (15, 60)
"""Seconds to connect, and to wait for the next bytes."""


class BrokenDownload(DataError, ConnectionError):
    """A flow tries again after a ConnectionError."""


def domains_of(data: str) -> dict[str, str]:
    """A data set's references, by the names that tasks use."""
    references = (
        REAL_SHIFTS if data == "real-shifts" else [r for r in DOMAINS if r.startswith(f"{data}/")]
    )
    return {reference.partition("/")[2]: reference for reference in references}


def catalog_domain(reference: str, workspace: Workspace) -> Domain:
    if reference not in DOMAINS:
        raise DataError(unknown_name("built-in domain", reference, DOMAINS))
    dataset, _, name = reference.partition("/")
    files = _fetched(reference, workspace)
    entries = [(path, relative.partition("/")[0]) for relative, path in files.items()]
    if dataset == "office-caltech10":
        entries = [(path, label.replace("backpack", "back_pack")) for path, label in entries]
        entries = [entry for entry in entries if entry[1] in OFFICE_CALTECH_CLASSES]
    return identified(Domain(name, samples_of(entries)), None)


def _fetched(reference: str, workspace: Workspace) -> dict[str, str]:
    """The domain's files by `<class>/<file>`, complete and verified."""
    wanted = SAMPLES.get(reference) or IMAGE_SETS.get(reference.partition("/")[2])
    folder = workspace.raw / (wanted.folder if wanted else reference)
    # Folders appear whole or not at all, so only filling one needs the lock.
    if not _holds_anything(folder):
        workspace.raw.mkdir(parents=True, exist_ok=True)
        # A wide gap takes the lock again, for its original.
        with FileLock(workspace.raw.with_name(".raw.lock"), is_singleton=True):
            if wanted and not _holds_anything(folder):
                _obtain(wanted, workspace.raw)
            elif not _holds_anything(folder):
                _draw(reference, folder, workspace)
    count = wanted.count if wanted else _DRAWN[reference]
    files = wanted.find(folder) if wanted else _images_in(folder)
    if files is None or len(files) != count:
        present = len(_images_in(folder))
        fault = f"{present:,} images" if present != count else "images with other names or content"
        raise DataError(
            f"'{folder}' should hold the {count:,} images of {reference}, but has {fault}. "
            "Delete that folder, and it is fetched again."
        )
    return files


def _draw(reference: str, folder: Path, workspace: Workspace) -> None:
    if gap := WIDE_GAPS.get(reference):
        images = gap.images(catalog_domain(gap.original, workspace))
    else:
        images = digits.handwritten() if reference == "digits/handwritten" else digits.printed()
    with atomic(folder) as draft:
        for relative, image in images:
            (draft / relative).parent.mkdir(parents=True, exist_ok=True)
            image.save(draft / relative)


def _holds_anything(folder: Path) -> bool:
    return folder.is_dir() and bool(visible(folder))


def _images_in(folder: Path) -> dict[str, str]:
    images = (parts for parts in files_under(folder) if is_image_name(parts[-1]))
    return {"/".join(parts): os.path.join(folder, *parts) for parts in images}


def _obtain(wanted: ImageSet, raw: Path) -> None:
    """Try what lies in `raw`, then the mirror, then each download."""
    mirror = os.environ.get("IDA_DATA_MIRROR")
    places = [raw, Path(mirror).expanduser()] if mirror else [raw]
    archives = list(dict.fromkeys(source.archive for source in wanted.sources))
    failures = []
    for place in places:
        if _install(wanted, place, raw):
            return
        for archive in _archives(archives, place):
            try:
                return _install_archive(wanted, archive, raw)
            except DataError as error:
                failures.append(f"{archive}: {error}")
    if mirror:
        fault = "holds no complete copy" if places[1].is_dir() else "is not a folder"
        failures.append(f"IDA_DATA_MIRROR '{mirror}' {fault}")
        log.warning("Looking for %s: %s.", wanted.folder, failures[-1])
    fault_kind = DataError
    for source in wanted.sources:
        try:
            with TemporaryDirectory(prefix=".download-", dir=raw.parent) as folder:
                return _install_archive(wanted, _download(source, folder), raw)
        except DataError as error:
            failures.append(f"{source.url}: {error}")
            fault_kind = BrokenDownload if isinstance(error, BrokenDownload) else fault_kind
    if wanted in SAMPLES.values():
        raise DataError(
            f"Cannot get {wanted.folder}: it is a sample of public data that has no download "
            f"({CREDITS[wanted.folder.split('/')[1]]}). Put its class folders in "
            f"'{raw / wanted.folder}', or set IDA_DATA_MIRROR to a folder that holds them."
        )
    raise fault_kind(
        f"Cannot get {wanted.folder}:{indented(failures)}\nDownload it by hand. Put its class "
        f"folders in '{raw / wanted.folder}', or one of the archives {quoted(archives)} in "
        f"'{raw}', or set IDA_DATA_MIRROR to a folder that holds either."
    )


def _download(source: Source, folder: str) -> Path:
    import pooch

    # The files in an archive are verified, as the same files are packed in many ways.
    name = source.archive
    store = pooch.Pooch(folder, "", {name: None}, {name: source.url}, retry_if_failed=_RETRIES)
    with progress_bar(f"Downloading {name}", 1, "B", unit_scale=True) as bar:
        try:
            return Path(
                store.fetch(name, downloader=pooch.HTTPDownloader(bar, 2**16, timeout=_TIMEOUT))
            )
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", 500)
            kind = BrokenDownload if status >= 500 or status == 429 else DataError
            raise kind(" ".join(str(error).split())[:160]) from error


def _archives(names: list[str], place: Path) -> list[Path]:
    return [
        path for name in names for path in (*place.glob(name), *sorted(place.glob(f"*/{name}")))
    ]


def _install_archive(wanted: ImageSet, archive: Path, raw: Path) -> None:
    with TemporaryDirectory(prefix=".unpacked-", dir=raw.parent) as folder:
        unpack(archive, unpacked := Path(folder))
        if not _install(wanted, unpacked, raw):
            raise DataError(f"it does not hold the {wanted.count:,} published images")
        # The archive's other domains are kept too, to spare a second download.
        for other in IMAGE_SETS.values():
            if not _holds_anything(raw / other.folder):
                _install(other, unpacked, raw)


def _install(wanted: ImageSet, place: Path, raw: Path) -> bool:
    files = wanted.find(place)
    if files is None:
        return False
    with atomic(raw / wanted.folder) as draft:
        classes = draft / "images" if wanted.folder.startswith("office31") else draft
        for relative, path in files.items():
            (classes / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, classes / relative)
    return True
