import pytest

from ida.errors import SettingsError
from ida.methods.registry import BUILT_IN, find_method
from ida.validation import validated


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_size_has_an_upper_bound(name):
    settings = find_method(name, ())[0].settings_type
    for key, field in settings.model_fields.items():
        # Labelling more often costs time alone.
        if field.annotation is int and key != "labellings":
            with pytest.raises(SettingsError, match=r"less than or equal to (8192|1000)"):
                validated(settings, {key: 1e9})
