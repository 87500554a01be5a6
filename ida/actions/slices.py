"""A project's target in slices, by a tag. The one draw samples each evenly."""

from math import comb

from ida.data.domain import Coverage
from ida.errors import SettingsError, unknown_name
from ida.evidence.accuracy import Evaluation, Slice
from ida.evidence.scoring import score_checks
from ida.models.model import Model
from ida.project.state import State
from ida.workspace import Workspace

UNTAGGED = "(none)"
MOST_SLICES = 1000

_LEVEL = 0.05


def slices_of(state: State, tag: str) -> dict[str, list[str]]:
    """The ids of the images that have each value of the tag, in the order of the batches."""
    known = {name.casefold(): name for name in state.catalogue.tag_names(state.settings.live)}
    if not (name := known.get(tag.strip().casefold())):
        raise SettingsError(unknown_name("tag", tag, known.values()))
    slices: dict[str, list[str]] = {}
    for image in state.inputs.rows:
        slices.setdefault(state.tags_of(image).get(name, UNTAGGED), []).append(image)
    if len(slices) > MOST_SLICES:
        raise SettingsError(
            f"The tag '{name}' has {len(slices):,} values, past the limit of {MOST_SLICES:,}. "
            "Choose one that many images share."
        )
    return slices


def sliced(
    whole: Evaluation, model: Model, state: State, tag: str, caches: Workspace
) -> Evaluation:
    """The evaluation with a measure for each slice, and the worst if it is measurably worse."""
    if whole.by == tag:
        return whole
    slices = slices_of(state, tag)
    measured = [_measured(name, members, model, state, caches) for name, members in slices.items()]
    return whole.model_copy(update={"by": tag, "slices": measured, "worst": _worst(measured)})


def _measured(name: str, images: list[str], model: Model, state: State, caches: Workspace) -> Slice:
    members = set(images)
    batches = list(dict.fromkeys(map(state.batch_of, images)))
    draw = state.draw
    # Within one batch, all that was reached is an even sample, also before the batch is covered.
    drawn = draw.start_of(batches[0]) if len(batches) == 1 else draw.sample
    due = sum(draw.due.get(batch, 0) for batch in batches)
    sample = state.labelled(image for image in drawn if image in members)
    # A removed image's tags are not known, so each slice of its batch answers for it.
    removed = sum(draw.questions[i].batch in batches for i in drawn if i not in state.inputs.rows)
    if evaluation := score_checks(model, sample.covering(Coverage((), {}, removed)), caches):
        assert evaluation.interval
        figures = {
            "accuracy": evaluation.accuracy,
            "interval": (evaluation.lowest, evaluation.interval[1]),
        }
        return Slice(name=name, size=len(images), images=evaluation.images, due=due, **figures)
    return Slice(name=name, size=len(images), due=due)


def _worst(slices: list[Slice]) -> str | None:
    """By Fisher's test of each against the rest, at a level that all of them share."""
    measured = [one for one in slices if one.images]
    trials = sum(one.images for one in measured)
    wrong = sum(one.wrong for one in measured)

    def chance(one: Slice) -> float:
        ways = sum(
            comb(wrong, count) * comb(trials - wrong, one.images - count)
            for count in range(one.wrong, min(wrong, one.images) + 1)
        )
        return float(ways / comb(trials, one.images))

    worse = [one for one in measured if chance(one) < _LEVEL / len(measured)]
    return min(worse, key=lambda one: one.accuracy or 0).name if worse else None
