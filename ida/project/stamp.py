"""The state that a project's outputs came from. Without a stamp, they count as out of date."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ida.files import digest_of, write_json
from ida.project.events import Basis
from ida.project.history import History

STAMP = ".ida-outputs.json"


class Stamp(BaseModel):
    run_key: str = ""
    """Of the saved model."""
    basis: Basis | None = None
    inputs: str = ""
    """The digest of all that it was fitted from."""
    encoder: str = ""
    """The id of the event that taught its encoder."""
    naming: str = ""
    teaching: str = ""
    """The state's digests when `ida adapt` would last have given this model."""
    answers: str = ""
    """The same from the log alone, for a reader that does not look at the images."""
    evidence: str = ""
    """The state's digest when its figures were written."""
    is_kept: bool = False
    """Whether a refresh has kept it in the place of a newer one."""
    files: dict[str, str] = {}
    """The digest of each readable output as it was written."""

    @classmethod
    def read(cls, folder: Path) -> "Stamp":
        with suppress(OSError, ValueError):
            return cls.model_validate_json((folder / STAMP).read_bytes())
        return cls()

    def write(self, folder: Path) -> None:
        write_json(folder / STAMP, self.model_dump(exclude_defaults=True))


def answers_digest(history: History) -> str:
    """Of the classes, and of the answers that may train."""
    classes = history.classes
    taught = {i: a.label for i, a in history.settled.items() if i not in history.checked}
    labels = {image: classes.text_of(label) for image, label in taught.items()}
    changes = [classes.former_names, sorted(classes.added), sorted(classes.dropped)]
    return digest_of([labels, changes])
