"""The `ida` command. Each command imports what it needs when it runs, so --help is instant."""

import gc

import typer

from ida.cli import keeping, measuring, own_data, studies, using
from ida.cli.clean import clean
from ida.cli.shipping import distil, promote
from ida.cli.web import open_app, serve
from ida.console import as_command

app = typer.Typer(
    help="Adapt an image classifier from labelled images to unlabelled ones from another setting.",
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
