"""Numbered class folders, beside labels that may count those folders instead of naming them."""

from pathlib import PurePath

from ida.data.domain import Domain


def numbering_warning(folders: Domain, listed: Domain) -> str | None:
    """Tools such as torchvision number folders from 0 in text order, where '10' is before '2'.

    The labels alone cannot tell whether that happened, so this says only that it may have.
    """
    names = sorted(folders.classes)
    if not names or not listed.classes or listed.vectors is not None:
        return None
    if not all(name.isdecimal() for name in (*names, *listed.classes)):
        return None
    values, numbers = [int(name) for name in names], {int(name) for name in listed.classes}
    if max(numbers) >= len(names) or 0 not in numbers.union(values):
        return None
    moved = [number for number in sorted(numbers) if values[number] != number]
    if not moved or not _named_by_folders(folders) or _named_by_folders(listed):
        return None
    return (
        f"'{folders.name}' has numbered class folders, and '{listed.name}' has class numbers, "
        "which are matched to them by value. Many tools number folders from 0 in text order, "
        f"so that {moved[0]} means the folder '{names[moved[0]]}'. If one wrote these labels, "
        "classes are mixed up and the accuracy is false: write each folder's name as its label."
    )


def _named_by_folders(domain: Domain) -> bool:
    return all(s.label is None or s.label in PurePath(s.path).parent.parts for s in domain.samples)
