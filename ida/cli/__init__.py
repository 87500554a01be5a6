"""The `ida` command. Each command imports what it needs when it runs, so --help is instant."""

import gc
from typing import Any

import typer
from typer.core import TyperGroup

from ida.cli import keeping, measuring, own_data, studies, using
from ida.cli.clean import clean
from ida.cli.shipping import distil, promote
from ida.cli.web import open_app, serve
from ida.console import as_command

JOBS = {
    "Start here": {
        "open": "Do the whole job in the browser: set up, teach, check and ship.",
        "adapt": "Fit a classifier for your target images.",
        "label": "Choose the images to label next.",
        "evaluate": "Measure the model's accuracy.",
        "predict": "Classify images.",
    },
    "Keep a project": {
        "status": "Say where a project stands, and what to do next.",
        "refresh": "Learn from a new batch, and from corrections.",
        "classes": "List, add, rename or drop classes.",
        "answers": "Write out the answers, or the doubtful ones.",
        "monitor": "Test new images for drift.",
        "clean": "Free the room that caches take.",
    },
    "Measure": {
        "certify": "Prove an error rate.",
        "count": "Count the images of each class.",
        "check": "Check the data, and look for wrong labels.",
        "explain": "Show where in an image the model looks.",
    },
    "Ship": {
        "promote": "Make a registered model the champion.",
        "serve": "Classify images over HTTP.",
        "distil": "Make a faster model.",
        "export": "Write a model that runs without ida.",
    },
    "Research": {
        "study": "Run a study, such as the paper's.",
        "methods": "List the methods and their settings.",
        "colored": "Write Colored Office-31 as folders.",
    },
}
"""Each job's commands, with the line that `ida --help` has for each."""


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{name:<8}", line) for name, line in commands.items()])


app = typer.Typer(
    cls=_ByJob,
    help="Make an image classifier work on images from a new setting.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("open")(open_app)
for command in (
    *(own_data.adapt, keeping.status, measuring.label, keeping.answers, keeping.classes),
    *(measuring.evaluate, measuring.certify, measuring.count),
    *(promote, using.predict, serve, using.monitor, own_data.refresh, using.export, distil),
    *(own_data.check, using.explain),
    *(studies.study, studies.methods, studies.colored),
    clean,
):
    app.command(cls=keeping.WithPairs if command is keeping.classes else None)(command)


def main() -> None:
    # The libraries' million objects live to the end. Searching them for cycles, again and again
    # while they are imported and once more at the exit, would take seconds.
    gc.set_threshold(200_000)
    try:
        with as_command():
            app(prog_name="ida")
    finally:
        gc.freeze()
