import re

import pytest

from ida.errors import SettingsError
from ida.fitting.settings import checked_settings, run_settings
from ida.yaml_text import read_assignments


def from_flags(*flags, method="ida"):
    return checked_settings(read_assignments(flags), method, 0)


def test_values_are_read_as_people_type_them():
    settings = from_flags("learning_rate=1e-4", " steps = 50", "ida.margin=5", "augment=no")
    assert (settings.learning_rate, settings.steps, settings.augment) == (0.0001, 50, False)
    assert settings.of_method("ida").margin == 5


def test_later_layers_win_key_by_key_and_a_variant_wins_over_all():
    settings = run_settings({"ida": {"margin": 1, "beta": 2}}, {"ida.margin": 3})
    assert (settings.of_method("ida").margin, settings.of_method("ida").beta) == (3, 2)
    assert settings.of_method("ida/no-intervention").beta == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("stpes=5", "Did you mean 'steps'?"),
        ("ida.margn=5", "Did you mean 'ida.margin'?"),
        ("margin=5", "Did you mean 'ida.margin'?"),
        ("dan.hidden=5", "Did you mean 'dann'?"),
        ("backbone=resnet-18", "Did you mean 'resnet18'?"),
        ("ida.consistency=l1", "Did you mean 'l1p'?"),
        ("cut=conv", "Did you mean 'conv5'?"),
        ("steps=0", "'steps' cannot be 0"),
        ("steps=true", "'steps' cannot be True"),
        ("steps=many", "'steps' cannot be 'many'"),
        ("learning_rate=.nan", "'learning_rate' cannot be nan"),
        ("holdout=10", "less than or equal to 0.5"),
        ("ida=3", "key: value"),
        ("by_method.x.y=1", "Unknown setting 'by_method'"),
        ("reference=false", "'reference' is gone"),
        ("thorough=true", "Leave out --method"),
        ("steps", "KEY=VALUE"),
        ("ida.layer=conv5", "Set cut=conv5"),
        ("backbone=small-cnn+resnet18", "cannot be frozen or joined"),
    ],
)
def test_a_wrong_key_or_value_is_refused_with_the_fix(flag, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        from_flags(flag)


def test_weights_or_a_cut_leave_the_backbone_alone():
    assert {run_settings(one).backbone for one in ({"weights": "x"}, {"cut": "fc6"})} == {"siglip2"}


def test_a_wrong_method_or_seed_is_refused():
    with pytest.raises(SettingsError, match="Did you mean 'ida-plus'"):
        from_flags(method="idaplus")
    with pytest.raises(SettingsError, match="'seed' cannot be -1"):
        checked_settings({}, "ida", -1)
