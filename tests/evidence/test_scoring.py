from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageOps

from ida.data.inputs import from_arrays, read_domain
from ida.data.near_duplicates import near_duplicate_groups
from ida.data.training_index import TrainingIndex
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation, answers_needed, interval, measure
from ida.evidence.scoring import NothingToScore, score, score_holdout, score_together
from ida.evidence.verdict import Verdict, outranked
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.workspace import Workspace
from tests.drawn import reader, saved, scene


def check_set(said, labels, margin=8.0):
    """Distinct rows that `reader(classes, 32)` takes for the classes numbered `said`."""
    rows = np.random.default_rng(0).normal(size=(len(said), 32))
    rows[:, :3] = np.eye(3)[said] * np.reshape(margin, (-1, 1))
    return from_arrays("check", rows).with_labels(labels)


@pytest.fixture
def model():
    return reader("abc", 32)


def test_an_image_in_many_rows_counts_once(model):
    three = check_set([0, 1, 2], "abc")
    found = score(model, three.take([0, 1, 2] * 8))
    assert (found.images, found.repeats, round(found.interval[0], 1)) == (3, 21, 29.2)
    assert score(model, three.take([0, 0, 0]).with_labels(["A", None, "a"])).skipped == 0


@pytest.mark.parametrize("other", ["b", "unknown"])
def test_an_image_with_two_labels_is_refused(model, other):
    with pytest.raises(DataError, match=f"labelled both 'a' and '{other}'"):
        score(model, check_set([0], "a").take([0, 0]).with_labels(["a", other]))


def test_none_of_these_is_wrong_where_the_model_names_a_class(model):
    found = score(model, check_set([0, 1, 2] * 16, [*"abc" * 8, *["Unknown"] * 24]))
    assert (found.images, found.unknown, found.accuracy) == (48, 24, 50)
    assert {(m.true, m.said) for m in found.mistakes} == {("unknown", name) for name in "abc"}
    assert "mistakes" not in found.model_dump()


def test_a_model_that_says_unknown_is_scored_by_its_policy(write_features, tmp_path):
    source = read_domain(write_features(tmp_path / "a.npz", 1, [30] * 4))
    target = read_domain(write_features(tmp_path / "b.npz", 2, [30] * 5))
    settings = run_settings({"unknown": True})
    fitted = fit(Run(source, target.unlabelled(), "auto", 0, settings, Workspace(tmp_path)))
    found, refused = score(fitted.model, target), fitted.decisions.labels[120:].count("unknown")
    assert refused > 10 and (found.unknown, found.recall["unknown"]) == (30, 100 * refused / 30)
    assert score(fitted.model.with_rule(unknown=False), target, others=True).accuracy == 80


def test_a_class_that_the_model_lacks_is_refused_or_wrong(model):
    labelled = check_set([0, 1], ["a", "d"])
    with pytest.raises(DataError, match="lacks: 'd'"):
        score(model, labelled)
    assert score(model, labelled, others=True).accuracy == 50
    assert score(reader(["a", "unknown", "c"], 32), labelled, others=True).accuracy == 50


def test_deferring_hides_no_mistake_on_a_known_class(model):
    labels = ["a", "a", "a", "b", "a", "b", "unknown", "unknown"]
    labelled = check_set([0] * 8, labels, [9, 9, 9, 9, 0.1, 0.1, 9, 0.1])
    margin = model.scores(model.encode(labelled)).margin
    found = score(model.with_policy(defer_below=float(margin.mean())), labelled)
    assert (found.accuracy, found.answered, found.error_of_answered) == (62.5, 62.5, 40)
    nothing = score(model.with_policy(defer_below=1e9), labelled.take(range(6)))
    assert (nothing.right, nothing.answered, nothing.error_of_answered) == (4, 0, None)
    assert score(model, labelled).answered is None


def test_skipped_images_are_shown_and_count_against_a_floor(model):
    found = score(model, check_set([0] * 40, ["a"] * 30 + [None] * 10))
    assert (found.images, found.skipped, found.accuracy) == (30, 10, 100)
    assert found.lowest == interval(30, 40)[0]
    assert "its accuracy is 75.0 %" in "".join(found.lines())


def test_images_chosen_for_teaching_give_no_interval_unless_all_are_labelled(model):
    target = check_set([0, 1, 2] * 4, "abc" * 4)
    digests = [sample.digest for sample in target.samples]
    seen = TrainingIndex.of(None, None, target, target.vectors, None).marked(
        digests[:1], digests[:3]
    )
    found = score(model := replace(model, training_index=seen), target.take(range(6)))
    assert (found.images, found.left_out, found.interval, found.lowest) == (5, 1, None, None)
    assert score(model, target.take(range(3, 9))).interval and score(model, target).interval


@pytest.fixture
def clips(tmp_path):
    """Ten clips of four frames, of which the first frames of six trained."""
    images = [scene(clip, frame) for clip in range(10) for frame in range(4)]
    target, x = saved(tmp_path / "clips", images, "aaaabbbb" * 5)
    trained = [sample.digest for sample in target.samples[:24:4]]
    return (
        reader("ab", 9, TrainingIndex.of(None, None, target, x, None).marked(trained, trained)),
        target,
        x,
    )


def test_twins_of_what_trained_are_left_out_and_other_twins_are_one_trial(clips):
    model, target, x = clips
    found = score(model, target, vectors=x)
    assert (found.images, found.left_out, found.twins_of_trained, found.twins) == (4, 6, 18, 12)
    assert score(model, target.take(range(39, -1, -1)), vectors=x.flip(0)) == found
    with pytest.raises(NothingToScore, match="3 were trained on or have a near-duplicate"):
        score(model, target.take([1, 2, 3]), vectors=x[1:4])


def test_twins_are_known_outside_the_target_and_among_many_of_their_own(clips, tmp_path):
    images = [ImageOps.mirror(scene(clip, 5 + n)) for clip in (0, 9, 50) for n in range(8)]
    later, x = saved(tmp_path / "later", images, "a" * 24)
    found = score(clips[0], later, vectors=x)
    assert (found.images, found.twins_of_trained) == (2, 8)
    assert score(replace(clips[0], training_index=None), later, vectors=x).images == 3


def test_a_holdout_counts_a_clip_once(clips):
    model, held, x = clips
    assert score_holdout(model, held, x, near_duplicate_groups(held, x, None)).images == 10


def test_grades_from_minus_one_are_all_scored():
    found = score(reader(["-1", "0", "1"], 32), check_set([0, 1, 2] * 8, ["-1.0", "0", "1"] * 8))
    assert (found.images, found.recall) == (24, {"-1": 100, "0": 100, "1": 100})


def test_two_models_meet_the_same_trials_and_a_lacking_class_is_wrong(model):
    labelled = check_set([0, 1, 2] * 4, "abc" * 4)
    champion = reader("AB", 32, TrainingIndex.of_digests(s.digest for s in labelled.samples[:3]))
    new, old = score_together([model, champion], labelled)
    assert (new.images, old.images, new.accuracy) == (9, 9, 100)
    assert old.recall == {"a": 100, "b": 100, "c": 0}


def test_an_evaluation_of_format_1_opens_and_keeps_its_keys():
    rates = dict.fromkeys(["accuracy", "balanced_accuracy", "baseline"], 50)
    stored = {"format": 1, "images": 2, "left_out": 1, "unknown": 0, "interval": (1, 99), **rates}
    stored |= {"recall": {"a": 50}, "confusions": [("a", "b", 1)], "absent": ["b"]}
    assert Evaluation(**stored).model_dump().items() >= stored.items()


def test_the_answers_that_would_settle_a_floor():
    perfect = measure("a" * 20, "a" * 20, "ab")
    # 0.025 ** (1 / n) first reaches 0.9 at n = 36.

    def reaching(floor):
        return lambda right, trials: interval(right, trials)[0] >= floor

    assert [answers_needed(perfect, reaching(floor)) for floor in (90, 80)] == [16, 0]
    assert answers_needed(measure("a" * 20, "a" * 17 + "bbb", "ab"), reaching(90)) is None


@pytest.mark.parametrize(
    ("truth", "said", "changes", "name"),
    [
        ("abc" * 8, "a" * 24, {}, "likely-bad"),
        ("abc", "abc", {}, "unsure"),
        ("abc" * 8, "abc" * 8, {}, "likely-good"),
        ("abc" * 8, "abc" * 8, {"skipped": 8}, "unsure"),
        ("abc" * 8, "abc" * 8, {"interval": None, "chosen": 24}, "unsure"),
        ("abcd" * 100, "abca" * 100, {}, "unsure"),
        ("a" * 95 + "b" * 5, "a" * 100, {}, "likely-bad"),
        ("a" * 50, "a" * 50, {}, "unsure"),
    ],
)
@pytest.mark.parametrize("estimated", ["likely-good", "likely-bad"])
def test_a_measure_decides_the_verdict(truth, said, changes, name, estimated):
    verdict = Verdict(name=estimated, estimated_accuracy=99, reasons=["signs"], agreement_scores={})
    found = outranked(verdict, measure(truth, said, "abcd").model_copy(update=changes))
    assert found.name == name and found.reasons[0].startswith("Measured")
    assert outranked(verdict, None) == verdict
