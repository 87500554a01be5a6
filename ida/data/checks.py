"""The checks that data pass before anything is trained on them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ida.console import log
from ida.data.decoding import Decoded, decode
from ida.data.domain import Domain
from ida.data.expectations import Expectation, failed_rows
from ida.data.images import ImageFacts
from ida.data.pixel_scale import scale_of
from ida.data.wording import counted, indented, quoted
from ida.errors import DataError
from ida.workspace import Workspace

MIN_SIDE = 8


def drop_or_refuse_unreadable(domain: Domain, workspace: Workspace, *, skip: bool) -> Domain:
    """List every image that cannot be read, and stop or, with `skip`, go on without them.

    Images of more than 8 bits come back with their domain's scale.
    """
    facts, faults = decode(domain, workspace)
    if faults:
        report_unreadable(domain.name, _lines(domain, faults), len(domain), skip)
        domain = domain.take(row for row in range(len(domain)) if row not in faults)
    return _scaled(domain, facts)


def with_pixel_scale(domain: Domain, workspace: Workspace) -> Domain:
    return _scaled(domain, decode(domain, workspace).facts)


def _scaled(domain: Domain, facts: Mapping[str, ImageFacts]) -> Domain:
    known = (sample.digest for sample in domain.samples if sample.digest in facts)
    spans = {digest: span for digest in known if (span := facts[digest].span)}
    if not spans:
        return domain
    scale = scale_of(spans.values())
    scaled = (
        s._replace(scale=s.scale or scale) if s.digest in spans else s for s in domain.samples
    )
    return replace(domain, samples=tuple(scaled))


def report_unreadable(name: str, lines: Sequence[str], total: int, skip: bool) -> None:
    """A warning with `skip`, unless nothing is left; else an error."""
    report = _unreadable(name, lines)
    if len(lines) == total:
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
    """Run the suites over both manifests. Raise for what spoils a result; return warnings."""
    findings = [] if only_target else _findings(source, None, workspace)
    findings += _findings(target, source, workspace)
    if errors := [message for message, stops in findings if stops]:
        raise DataError("\n".join(errors))
    return [message for message, _ in findings]


def of_source_classes(target: Domain, source: Domain) -> Domain:
    """Without the labels that matching let through on purpose: `unknown`, and added classes."""
    known = set(source.classes)
    return target.with_labels(s.label if s.label in known else None for s in target.samples)


def _lines(domain: Domain, faults: dict[int, str]) -> list[str]:
    return [f"{domain.samples[row].path}: {reason}" for row, reason in faults.items()]


def _unreadable(name: str, lines: Sequence[str]) -> str:
    return f"'{name}' has {counted(len(lines), 'unreadable image')}:{indented(lines)}"


def _between(column: str, low: int | None, high: int | None) -> Expectation:
    return "ExpectColumnValuesToBeBetween", {"column": column, "min_value": low, "max_value": high}


_ANY_DOMAIN: dict[str, Expectation] = {
    "count": ("ExpectTableRowCountToBeBetween", {"min_value": 1}),
    "decodable": _between("decodable", 1, 1),
    "size": _between("shorter_side", MIN_SIDE, None),
    "duplicates": ("ExpectColumnValuesToBeUnique", {"column": "content"}),
    "two classes": _between("classes_of_content", None, 1),
}
_SOURCE: dict[str, Expectation] = _ANY_DOMAIN | {
    "labelled": ("ExpectColumnValuesToNotBeNull", {"column": "label"}),
    "classes": ("ExpectColumnUniqueValueCountToBeBetween", {"column": "label", "min_value": 2}),
    "class size": _between("class_size", 2, None),
}
_TARGET: dict[str, Expectation] = _ANY_DOMAIN | {
    "known class": _between("unknown_class", 0, 0),
    "overlap": _between("in_source", 0, 0),
}


def _manifest(domain: Domain, source: Domain | None, decoded: Decoded) -> dict[str, list[object]]:
    """A row for each sample. It holds no paths and, of the source, only what a row shares with it,
    so one remembered result serves a domain wherever it lies, whatever it is paired with, and
    whichever of the source's classes a target's images are given."""
    samples = domain.samples
    labels_of = defaultdict(set)
    for sample in samples:
        if sample.label is not None:
            labels_of[sample.key].add(sample.label)
    sides = (min(decoded.facts.get(s.digest, [MIN_SIDE])[:2]) for s in samples)
    manifest: dict[str, list[object]] = {
        "content": [s.key for s in samples],
        "decodable": [int(row not in decoded.faults) for row in range(len(samples))],
        "shorter_side": list(sides),
        "classes_of_content": [max(len(labels_of[s.key]), 1) for s in samples],
    }
    if source is None:
        sizes = Counter(s.label for s in samples)
        labels: list[object] = [s.label for s in samples]
        return manifest | {"label": labels, "class_size": [sizes[s.label] for s in samples]}
    known, held = {None, *source.classes}, {s.digest for s in source.samples}
    return manifest | {
        "unknown_class": [int(s.label not in known) for s in samples],
        "in_source": [int(s.digest in held) for s in samples],
    }


def _findings(
    domain: Domain, source: Domain | None, workspace: Workspace
) -> list[tuple[str, bool]]:
    """Each failed expectation's message, and whether it stops the run. A target has a `source`."""
    decoded = decode(domain, workspace)
    suite = _SOURCE if source is None else _TARGET
    if not len(domain) and domain.declared:
        return []
    if domain.declared:
        suite = {name: check for name, check in suite.items() if name != "classes"}
    if not len(domain):
        suite = {"count": suite["count"]}
    failed = failed_rows(_manifest(domain, source, decoded), suite, workspace)
    # Different things can have equal vectors, and a benchmark is scored as it was published.
    published = str(workspace.raw / "office-home")
    strict = domain.vectors is None and not all(
        s.path.startswith(published) for s in domain.samples
    )
    title = f"The {'source' if source is None else 'target'} '{domain.name}'"
    findings = []
    for name, rows in failed.items():
        if name == "decodable":
            report = _unreadable(domain.name, _lines(domain, decoded.faults))
            findings.append((f"{report}\nMend or remove them.", True))
            continue
        stops = {
            "size": False,
            "duplicates": False,
            "class size": False,
            # A target's labels only score a run, so they do not stop one.
            "two classes": strict and source is None,
            "overlap": strict,
        }.get(name, True)
        at_fault = replace(domain.take(rows), declared=())
        findings.append((f"{title} {_fault(name, at_fault, source, stops)}", stops))
    return findings


def _fault(name: str, at_fault: Domain, source: Domain | None, stops: bool) -> str:
    noun = "image" if at_fault.vectors is None else "row"
    paths = [s.path for s in at_fault.samples]
    copies = defaultdict(list)
    for sample in at_fault.samples:
        copies[sample.key].append(sample)
    most = 50 if stops else 3
    match name:
        case "count":
            return "is empty. Give it some samples."
        case "classes":
            return "has fewer than two classes. Give it at least two."
        case "labelled":
            return f"has samples without a class. Label or remove them:{indented(paths, most)}"
        case "known class":
            return (
                f"has classes that the source lacks: {quoted(at_fault.classes)}. "
                f"Rename or remove them:{indented(paths, most)}"
            )
        case "class size":
            return f"has a single sample of {quoted(at_fault.classes)}. Add more to learn from."
        case "size":
            return (
                f"has {counted(len(paths), noun)} under {MIN_SIDE} pixels a side, too small to "
                f"show much:{indented(paths, most)}"
            )
        case "duplicates":
            lines = [" = ".join(s.path for s in group[:4]) for group in copies.values()]
            extra = counted(len(paths) - len(copies), f"duplicate {noun}")
            return f"has {extra}. Each copy counts as a sample:{indented(lines, most)}"
        case "two classes":
            lines = [" = ".join(f"{s.path} ({s.label})" for s in g[:4]) for g in copies.values()]
            return (
                f"has {counted(len(lines), noun)} under more than one class. "
                f"Keep each under one:{indented(lines, most)}"
            )
        case _:
            twins = {s.digest: s.path for s in source.samples} if source else {}
            lines = [f"{s.path} = {twins[s.digest]}" for s in at_fault.samples]
            return (
                f"shares {counted(len(lines), noun)} with the source, which flatters its "
                f"accuracy. Remove them from one side:{indented(lines, most)}"
            )
