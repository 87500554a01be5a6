"""The checks that data pass before anything is trained on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ida.console import log
from ida.data.decoding import Decoded, decode
from ida.data.domain import Domain, Sample
from ida.data.expectations import Expectation, Table, failed_rows
from ida.data.images import TINTS
from ida.data.pixel_scale import scale_of
from ida.data.store import keys_of
from ida.data.wording import counted, indented, quoted
from ida.errors import DataError
from ida.workspace import Workspace

MIN_SIDE = 8
_EXAMPLES_OF_ALL = 10


def drop_or_refuse_unreadable(domain: Domain, workspace: Workspace | None, *, skip: bool) -> Domain:
    """List every image that cannot be read, and stop or, with `skip`, go on without them.

    Images of more than 8 bits come back with their domain's scale.
    """
    decoded = decode(domain, workspace)
    domain = _scaled(domain, decoded)
    if faults := decoded.faults:
        lines = [f"{domain.samples[row].path}: {reason}" for row, reason in faults.items()]
        report_unreadable(domain.name, lines, len(domain), skip)
        domain = domain.take(row for row in range(len(domain)) if row not in faults)
    return domain


def with_pixel_scale(domain: Domain, workspace: Workspace) -> Domain:
    return _scaled(domain, decode(domain, workspace))


def _scaled(domain: Domain, decoded: Decoded) -> Domain:
    if not (spans := decoded.spans):
        return domain
    distinct = {domain.samples[row].digest: span for row, span in spans.items()}
    scale = scale_of(distinct.values())
    scaled = (
        sample._replace(scale=sample.scale or scale) if row in spans else sample
        for row, sample in enumerate(domain.samples)
    )
    return replace(domain, samples=tuple(scaled))


def report_unreadable(name: str, lines: Sequence[str], total: int, skip: bool) -> None:
    """A warning with `skip`, unless nothing is left; else an error."""
    is_all = len(lines) == total
    # Where all fail, they share one cause, such as a wrong --root.
    listing = indented(lines, _EXAMPLES_OF_ALL if is_all else None)
    report = f"'{name}' has {counted(len(lines), 'unreadable image')}:{listing}"
    if is_all:
        raise DataError(f"{report}\nNothing would be left even with --skip-unreadable: mend them.")
    if not skip:
        raise DataError(
            f"{report}\nMend or remove them, or go on without them: --skip-unreadable "
            "(the setting skip_unreadable)."
        )
    log.warning("%s\nThey are skipped.", report)


def validate(
    source: Domain, target: Domain, workspace: Workspace, only_target: bool = False
) -> list[str]:
    """Run the suites over a matched pair. Raise for what spoils a result; return warnings."""
    findings = [] if only_target or not source else list(_findings(source, None, workspace))
    findings += _findings(target, source, workspace)
    if errors := [message for message, stops in findings if stops]:
        raise DataError("\n".join(errors))
    return [message for message, _ in findings]


def _between(column: str, low: int | None, high: int | None) -> Expectation:
    return "ExpectColumnValuesToBeBetween", {"column": column, "min_value": low, "max_value": high}


_ANY_DOMAIN: dict[str, Expectation] = {
    "decodable": _between("decodable", 1, 1),
    "size": _between("shorter_side", MIN_SIDE, None),
    "duplicates": ("ExpectColumnValuesToBeUnique", {"column": "content"}),
    "two classes": _between("classes_of_content", None, 1),
}
_SOURCE = _ANY_DOMAIN | {
    "classes": _between("classes", 2, None),
    "class size": _between("class_size", 2, None),
}
_TARGET = _ANY_DOMAIN | {"overlap": _between("in_source", 0, 0)}


def _manifest(domain: Domain, source: Domain | None, decoded: Decoded) -> Table:
    """A row for each sample. It holds no paths and, of the source, only what a row shares with it,
    so one remembered result serves a domain wherever it lies, whatever it is paired with, and
    whichever of the source's classes a target's images are given."""
    samples = domain.samples
    images = keys_of(sample.digest for sample in samples)
    tints = np.unique([sample.tint or "" for sample in samples], return_inverse=True)[1]
    # Each content is numbered by its first row, so only copies tell two manifests apart.
    codes = np.unique(images, return_inverse=True)[1] * (len(TINTS) + 1) + tints
    _, firsts, kinds = np.unique(codes, return_index=True, return_inverse=True)
    content = firsts[kinds]
    labels = domain.class_numbers(domain.classes)
    labelled = np.unique(np.column_stack([content, labels])[labels >= 0], axis=0)
    classes_of_content = np.bincount(labelled[:, 0], minlength=len(samples))[content]
    decodable = np.ones(len(samples), int)
    shorter_side = np.full(len(samples), MIN_SIDE)
    decodable[list(decoded.faults)] = 0
    shorter_side[decoded.rows] = decoded.shorter_sides
    manifest = {
        "content": content,
        "decodable": decodable,
        "shorter_side": shorter_side,
        "classes_of_content": np.maximum(classes_of_content, 1),
    }
    if source is None:
        manifest["classes"] = np.full(len(samples), len(domain.classes))
        manifest["class_size"] = np.bincount(labels + 1)[labels + 1]
    else:
        held = {sample.digest for sample in source.samples}
        manifest["in_source"] = np.array([sample.digest in held for sample in samples], int)
    return manifest


def _copies(domain: Domain) -> dict[str, list[Sample]]:
    copies = defaultdict(list)
    for sample in domain.samples:
        copies[sample.key].append(sample)
    return copies


def _findings(
    domain: Domain, source: Domain | None, workspace: Workspace
) -> Iterator[tuple[str, bool]]:
    """Each failed expectation's message, and whether it stops the run. A target has a `source`."""
    decoded = decode(domain, workspace)
    role, suite = ("source", _SOURCE) if source is None else ("target", _TARGET)
    errors = {"decodable", "classes"}
    # Different things can have equal vectors, and a benchmark is scored as it was published.
    published = str(workspace.raw / "office-home")
    if domain.vectors is None and not all(s.path.startswith(published) for s in domain.samples):
        # A target's labels only score a run, so they do not stop one.
        errors.add("two classes" if source is None else "overlap")
    for name, rows in failed_rows(_manifest(domain, source, decoded), suite, workspace).items():
        fault, lines = _fault(name, replace(domain.take(rows), declared=()), source, decoded)
        stops = name in errors
        yield f"The {role} '{domain.name}' {fault}{indented(lines, 50 if stops else 3)}", stops


def _fault(
    name: str, at_fault: Domain, source: Domain | None, decoded: Decoded
) -> tuple[str, list[str]]:
    """What is wrong, and the lines that name its files."""
    noun = "image" if at_fault.vectors is None else "row"
    some = counted(len(at_fault), noun)
    paths = [s.path for s in at_fault.samples]
    groups = [group[:4] for group in _copies(at_fault).values()]
    match name:
        case "classes":
            return "has fewer than two classes. Give it at least two.", []
        case "class size":
            return f"has a single sample of {quoted(at_fault.classes)}. Add more to learn from.", []
        case "decodable":
            lines = list(map("{}: {}".format, paths, decoded.faults.values()))
            return f"has {counted(len(lines), 'unreadable image')}. Mend or remove them:", lines
        case "size":
            return f"has {some} under {MIN_SIDE} pixels a side, too small to show much:", paths
        case "duplicates":
            lines = [" = ".join(s.path for s in group) for group in groups]
            extra = counted(len(paths) - len(groups), f"duplicate {noun}")
            return f"has {extra}. Each copy counts as a sample:", lines
        case "two classes":
            lines = [" = ".join(f"{s.path} ({s.label})" for s in group) for group in groups]
            some = counted(len(groups), noun)
            return f"has {some} under more than one class. Keep each under one:", lines
        case _:
            originals = {s.digest: s.path for s in source.samples} if source else {}
            lines = [f"{s.path} = {originals[s.digest]}" for s in at_fault.samples]
            harm = "which flatters its accuracy. Remove them from one side:"
            return f"shares {some} with the source, {harm}", lines
