"""The figures of `metrics.json`, in words."""

from collections.abc import Mapping

_MEANINGS = {
    "source_accuracy": ("Accuracy on the source", "on the images that trained it, so it flatters"),
    "holdout_accuracy": ("Accuracy on a holdout", "on source images that did not train it"),
    "estimated_accuracy": ("Estimated accuracy", "on the target, without scoring on any label"),
    "name_weight": ("Weight of the names", "how much the class names count; at 0 they have no say"),
    "neighbour_agreement": (
        "Agreement with neighbours",
        "whether similar images get the same class: 0 by chance, and 1 always",
    ),
    "class_ami": (
        "Agreement with clusters",
        "whether the classes follow the target's own clusters: 0 by chance, and 1 wholly",
    ),
    "entropy": ("Certainty", "the negative entropy of the predictions; 0 is sure of every image"),
    "information_maximisation": (
        "Certainty with variety",
        "higher where the predictions are sure, and spread over the classes",
    ),
    "bnm": ("Batch nuclear norm", "another score of sure and varied predictions; higher is better"),
}


def explained(metrics: Mapping[str, float | None]) -> list[tuple[str, str, str]]:
    """The name, the meaning and the value of each figure that a reader has use for."""
    return [
        (*words, f"{value:.1f} %" if key.endswith("accuracy") else f"{value:.3f}")
        for key, words in _MEANINGS.items()
        if (value := metrics.get(key)) is not None
    ]
