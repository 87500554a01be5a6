"""Running a Great Expectations suite over a table, once for each content."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ida.console import turn_telemetry_off
from ida.files import digest_of, remembered_json
from ida.workspace import Workspace

_FOLDER = "suites-v1"

Table = Mapping[str, NDArray[Any]]
Expectation = tuple[str, dict[str, Any]]
"""The name of a class in `great_expectations.expectations`, and its arguments."""


def failed_rows(
    table: Table, suite: Mapping[str, Expectation], workspace: Workspace
) -> dict[str, list[int]]:
    """The expectations that fail, by their name in `suite`, each with the rows at fault.

    The answer is remembered, as importing the library alone takes seconds.
    """
    columns = {name: hashlib.sha256(values.tobytes()).hexdigest() for name, values in table.items()}
    record = workspace.checks / _FOLDER / f"{digest_of([columns, suite])[:32]}.json"
    return remembered_json(record, lambda: _run(table, suite))


def _run(table: Table, suite: Mapping[str, Expectation]) -> dict[str, list[int]]:
    turn_telemetry_off()
    # The library warns about its own dependencies, which a user can do nothing about.
    with warnings.catch_warnings(action="ignore"):
        import great_expectations as gx
        import pandas as pd

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        asset = context.data_sources.add_pandas("ida").add_dataframe_asset("manifest")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch(
            {"dataframe": pd.DataFrame(table)}
        )
        expectations = [
            getattr(gx.expectations, kind)(**arguments, meta={"name": name})
            for name, (kind, arguments) in suite.items()
        ]
        outcome = batch.validate(
            gx.ExpectationSuite("manifest", expectations=expectations), result_format="COMPLETE"
        )
    failed = {}
    for result in outcome.results:
        name = result.expectation_config.meta["name"]
        if not result.success and not result.result:
            raise RuntimeError(f"The check '{name}' did not run: {result.exception_info}")
        if not result.success:
            failed[name] = [int(row) for row in result.result.get("unexpected_index_list", [])]
    return {name: failed[name] for name in suite if name in failed}
