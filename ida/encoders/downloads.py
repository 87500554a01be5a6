"""Fetching a publisher's files, once."""

from collections.abc import Callable
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.error import URLError

from ida.console import log
from ida.errors import ModelError, is_disk_full

T = TypeVar("T")
_TRIES = 3


class BrokenDownload(ModelError, ConnectionError):
    """It may work later, so a flow tries it again."""


@cache
def hub_file(repository: str, revision: str, name: str) -> Path:
    import huggingface_hub as hub

    def download() -> Path:
        # Asking the hub first would stall every offline run.
        if isinstance(held := hub.try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(held)
        url = hub.hf_hub_url(repository, name, revision=revision)
        if (size := hub.get_hf_file_metadata(url).size or 0) > 10**7:
            log.warning("Downloading %s of %s, once: %d MB.", name, repository, size // 10**6)
        return Path(hub.hf_hub_download(repository, name, revision=revision))

    return _fetched(
        download,
        f"{name} of '{repository}' from Hugging Face",
        "Check the name and the network, or download the model's folder and set weights=FOLDER.",
    )


def torch_file(url: str) -> Path:
    from torch import hub

    path = Path(hub.get_dir()) / "checkpoints" / Path(url).name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _fetched(
            lambda: hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2]),
            url,
            f"Save it as '{path}', or anywhere and set weights=FILE.",
        )
    return path


def _fetched(download: Callable[[], T], what: str, fix: str, tries: int = _TRIES) -> T:
    try:
        return download()
    except Exception as error:  # the clients have no common base for their errors
        if is_disk_full(error):
            raise
        if (may_pass := _may_pass(error)) and tries > 1:
            log.warning("Fetching %s broke off, and is tried again.", what)
            return _fetched(download, what, fix, tries - 1)
        kind = BrokenDownload if may_pass else ModelError
        raise kind(f"Could not fetch {what} ({type(error).__name__}). {fix}") from error


def _may_pass(error: BaseException) -> bool:
    """A lost connection, a busy server or a file that came short. Not a wrong name."""
    response = getattr(error, "response", error)
    if status := getattr(response, "status_code", None) or getattr(response, "code", None):
        return status in (408, 429) or status >= 500
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "OfflineModeIsEnabled" in kinds:
        return False
    return (
        isinstance(error, ConnectionError | TimeoutError | HTTPException | URLError)
        or "TransportError" in kinds  # of whichever HTTP client the hub's library uses
        or any(text in str(error) for text in ("Consistency check failed", "invalid hash value"))
        or (error.__cause__ is not None and _may_pass(error.__cause__))
    )
