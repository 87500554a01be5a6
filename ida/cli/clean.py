"""The command that frees disk space."""

from typing import Annotated

from tqdm import tqdm
from typer import Option


def clean(
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the sizes, and remove nothing.")
    ] = False,
) -> None:
    """Show what the caches, runs and registry take, and remove what can be made again.

    Models, runs, backbones, data sets and the registry stay. While a run is in progress, or has
    a checkpoint to resume from, the caches stay too.
    """
    from ida.actions import clean as cleaning

    done = cleaning.clean(dry_run)
    removed, freed = ("would be removed", "Would free") if dry_run else ("removed", "Freed")
    for part in done.parts:
        if part.size:
            fate = f"kept: {part.kept}" if part.kept else removed
            print(f"{part.name:<18} {_size(part.size):>8}  {fate}")
    for path in done.in_progress:
        if path.name.endswith(".lock"):
            print(f"A process holds '{path}'. Clean again when it has ended.")
        else:
            print(f"A run can resume from '{path}'. Finish it, or delete that file to give it up.")
    print(f"{freed} {_size(done.freed)} of {_size(sum(part.size for part in done.parts))}.")


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count}B"
