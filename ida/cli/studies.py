"""The commands for experiments."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ida.cli.options import Assignments
from ida.workspace import Workspace


def study(
    name: Annotated[str | None, Argument(help="A built-in study, or one of params.yaml.")] = None,
    assignments: Assignments = None,
) -> None:
    """Run a study without DVC or Prefect: quickstart, office, leaderboard, paper and more."""
    from ida.studies.plan import plan_study
    from ida.studies.stages import STAGES
    from ida.yaml_text import read_assignments

    plan = plan_study(name, read_assignments(assignments or ()))
    for stage in STAGES.values():
        stage(plan)
    folder = plan.workspace.reports(plan.name)
    print((folder / "summary.md").read_text(encoding="utf-8"))
    print(f"Report: {folder / 'report.html'}")


def methods(
    name: Annotated[str | None, Argument(help="Show this method alone.")] = None,
    assignments: Assignments = None,
) -> None:
    """List the methods with their settings, and the settings that all share."""
    from pydantic import BaseModel

    from ida.fitting.selection import AUTO, CANDIDATES
    from ida.fitting.settings import RunSettings, run_settings
    from ida.methods.registry import find_method, method_names
    from ida.yaml_text import read_assignments

    def show(settings: type[BaseModel], prefix: str) -> None:
        for key, field in settings.model_fields.items():
            if not field.exclude:
                default = json.dumps(field.default, default=str).strip('"')
                meaning = " ".join((field.description or "").split())
                print(f"    {f'{prefix}{key}={default}':<32} {meaning}".rstrip())

    plugins = run_settings(read_assignments(assignments or ())).plugins
    for listed in [name] if name else [AUTO, *method_names(plugins)]:
        if listed == AUTO:
            print(
                f"{AUTO}: the default. It is fitted directly on a frozen backbone; where the "
                f"backbone trains, it keeps one of {', '.join(CANDIDATES)} without target labels"
            )
            continue
        method, _ = find_method(listed, plugins)
        print(f"{method.name}: {method.citation}")
        show(method.settings_type, f"{method.name}.")
        if method.variants:
            print(f"    variants, as {method.name}/NAME: {', '.join(method.variants)}")
    if not name:
        print("\nSettings of every run:")
        show(RunSettings, "")


def colored(
    out: Annotated[Path, Option(help="The folder that gets source/ and target/.")],
    rate: Annotated[
        float, Option(min=0, max=1, help="P: how often colour follows the label.")
    ] = 0.9,
    seed: Annotated[int, Option(min=0)] = 0,
    digits: Annotated[bool, Option("--digits", help="Colour the digits instead.")] = False,
) -> None:
    """Write Colored Office-31 as image folders."""
    from ida.studies.datasets.catalog import catalog_domain
    from ida.studies.datasets.colored import check_colored, colour_pair, write_image_folders

    names = (
        ("digits/handwritten", "digits/printed")
        if digits
        else ("office31/amazon", "office31/webcam")
    )
    workspace = Workspace()
    plain_source, plain_target = (catalog_domain(name, workspace) for name in names)
    source, target = colour_pair(plain_source, plain_target, rate, seed)
    check_colored(source, target, rate, workspace)
    for role, domain in (("source", source), ("target", target)):
        write_image_folders(domain, out / role)
        print(f"{out / role}: {len(domain)} images")
