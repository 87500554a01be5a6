"""What MLflow's pages say of a model and its versions: what each is, and where it stands."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ida.data.wording import counted
from ida.errors import shortened
from ida.evidence.accuracy import Evaluation
from ida.evidence.verdict import by_measure
from ida.tracking.decision import Decision
from ida.tracking.store import unless_missing

_OURS = "**ida:** "
"""Starts our line of a description. The other lines are the user's."""


def measure_tags(measure: Evaluation) -> dict[str, str]:
    """Empty for images that were no random draw, as their figure says nothing of the target."""
    if not measure.interval:
        return {}
    low, high = measure.interval
    skipped = f", with {measure.skipped} more skipped" if measure.skipped else ""
    return {
        "measured_accuracy": f"{measure.accuracy:.1f}",
        "measured_interval": f"{low:.1f} to {high:.1f}",
        "measured_on": counted(measure.images, "image") + skipped,
        "verdict": by_measure(measure)[0],
    }


def describe(store: Any, model: Any, history: Sequence[Decision], changed: int) -> None:
    """The model, the version that has changed, and the champions before and after."""
    champion = int(model.aliases.get("champion", 0))
    before = history[-1].champion_before if history else None
    summary = "It has no champion yet."
    for number in sorted({changed, champion, before or 0} - {0}):
        if not (version := unless_missing(store.get_model_version, model.name, str(number))):
            continue
        status, standing = _standing(number, champion, history)
        text = f"{_what(version.tags)} {_evidence(version.tags)} {standing}"
        store.update_model_version(model.name, str(number), _with(text, version.description))
        if checked := [d for d in history if d.version == number and d.outcome != "rolled back"]:
            gate = "; ".join([status, *checked[-1].why])
            store.set_model_version_tag(model.name, str(number), "gate", gate)
        if number == champion:
            summary = f"Version {number}: {text}"
        elif not champion:
            summary = f"{_what(version.tags)} It has no champion yet."
    store.update_registered_model(model.name, _with(summary, model.description))


def _what(tags: Mapping[str, str]) -> str:
    classes = len(json.loads(tags.get("classes", "[]")))
    source = f" from {_code(tags['source'])}" if "source" in tags else ""
    how = f"by the method {_code(tags.get('method'))}"
    return f"A {classes}-class model, adapted{source} to {_code(tags.get('target'))} {how}."


def _evidence(tags: Mapping[str, str]) -> str:
    if "measured_accuracy" in tags:
        accuracy = (
            f"Its measured accuracy is {tags['measured_accuracy']} % on {tags['measured_on']} "
            f"(95 % interval: {tags['measured_interval']})."
        )
    elif "estimated_accuracy" in tags:
        accuracy = f"Its accuracy is not measured, and estimated at {tags['estimated_accuracy']} %."
    else:
        accuracy = "Its accuracy is not measured."
    if "max_error" not in tags:
        return accuracy
    return (
        f"{accuracy} It is certified: at most {tags['max_error']} % of its answers are wrong, "
        "and it defers the rest."
    )


def _standing(number: int, champion: int, history: Sequence[Decision]) -> tuple[str, str]:
    """As a word and as a sentence, by the latest decision that concerns the version."""
    for decision in reversed(history):
        day = decision.time[:10]
        other = decision.champion_before
        if decision.version == number and decision.outcome == "refused":
            return "refused", f"The promotion check refused it on {day}; the tag `gate` says why."
        if decision.version == number == champion:
            if decision.outcome == "rolled back":
                why = f"version {other} was withdrawn"
            elif decision.unmeasured:
                why = "it passed the label-free checks, with no measure on the target"
            else:
                why = "it passed the promotion check"
                why += f" against version {other}" if other else ""
            return "promoted", f"It is the champion since {day}, as {why}."
        if other == number and decision.outcome == "rolled back":
            return "withdrawn", f"It was withdrawn on {day}, for version {decision.version}."
        if other == number and decision.outcome == "promoted":
            return "replaced", f"It was the champion until {day}, then version {decision.version}."
    return "unchecked", "It has not been through the promotion check."


def _code(text: str | None) -> str:
    """MLflow renders Markdown, in which a folder's name could become a link or an image."""
    return "`" + " ".join(shortened(text or "?").replace("`", "'").split()) + "`"


def _with(ours: str, description: str | None) -> str:
    theirs = [line for line in (description or "").splitlines() if not line.startswith(_OURS)]
    return "\n\n".join(filter(None, [_OURS + ours, "\n".join(theirs).strip()]))
