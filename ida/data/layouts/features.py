"""A file of feature rows."""

from ida.data.layouts import Layout
from ida.data.vectors import FEATURE_SUFFIXES, read_features

LAYOUT = Layout(
    "a feature file (.npz, .mat)",
    holds=lambda place: place.suffix.lower() in FEATURE_SUFFIXES and not place.is_dir(),
    read=lambda place, _: read_features(place),
    is_general=True,
)
