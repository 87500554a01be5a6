"""From what a user gives to the options that a project remembers."""

import os
from pathlib import Path
from typing import Any

from ida.errors import DataError, SettingsError
from ida.files import atomic, digest_of, write_text
from ida.models.model import Model
from ida.models.saved import read_card, write_model
from ida.project.fitting.settings import merged
from ida.project.loading import SEEN, is_model, open_model
from ida.project.material import PARENT
from ida.project.options import OPTIONS, Options, Place, remembered
from ida.project.reading import Places, is_image_file, listed
from ida.workspace import Workspace


def new_options(
    folder: str | Path,
    source: Places,
    target: Places,
    workspace: Workspace,
    *,
    method: str = "auto",
    seed: int = 0,
    root: str | Path | None = None,
    **settings: Any,
) -> tuple[Options, Model | None]:
    """With the saved model that stands in for the source, if one does."""
    folder, sources = Path(folder).expanduser(), listed(source)
    models = [str(p) for p in sources if isinstance(p, str | Path) and is_model(p)]
    if models and len(sources) > 1:
        raise SettingsError(
            f"The model '{models[0]}' cannot be pooled. Give it as the only source."
        )
    options = Options.model_construct(
        sources=[] if models else places_of(sources, root, "source", folder),
        targets=places_of(target, root, "target", folder),
        parent=models[0] if models else None,
        method=method,
        seed=seed,
        draw=seed,
        settings=remembered(merged(settings)),
        caches=str(workspace.root),
        homes=[os.path.abspath(folder)],
    )
    if (folder / OPTIONS).is_file():
        before = Options.read(folder)
        for kept in ("draw", "homes", "name", "written"):
            setattr(options, kept, getattr(before, kept))
    return options, open_model(models[0], workspace) if models else None


def places_of(places: Places, root: str | Path | None, role: str, folder: Path) -> list[Place]:
    """A DataFrame is kept as a table in the project."""
    found = []
    for place in listed(places):
        if hasattr(place, "columns"):
            text = place.to_csv(index=False)
            write_text(place := folder / "tables" / digest_of(text)[:8] / f"{role}.csv", text)
        is_image_file(place, role)
        found.append(Place.at(place, root))
    return found


def store_parent(folder: Path, parent: Model | None, workspace: Workspace) -> None:
    """An alias moves on, and a folder is adapted again, so the project keeps its own copy."""
    held = folder / PARENT / "model"
    if parent is None or (held.exists() and read_card(held).run_key == parent.card.run_key):
        return
    if (folder / PARENT).exists() and not is_model(held):
        raise DataError(f"'{folder / PARENT}' would be replaced, and is not ida's. Move it away.")
    with atomic(folder / PARENT) as draft:
        draft.mkdir()
        write_model(parent, draft / "model", workspace.backbones)
        if parent.seen:
            parent.seen.save(draft / SEEN)
