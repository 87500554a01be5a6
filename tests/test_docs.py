"""The manual's links lead somewhere, and its reference is that of today's code."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from ida.cli import JOBS, app
from ida.cli.reference import with_reference

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_reference_is_up_to_date():
    page = (CHECKOUT / "docs/reference.md").read_text(encoding="utf-8")
    assert page == with_reference(page), "Run `make docs`."


def test_the_help_lists_each_command_once():
    listed = [name for commands in JOBS.values() for name in commands]
    assert sorted(listed) == sorted(get_command(app).commands)


def test_each_step_of_the_design_page_is_in_the_code_under_its_name():
    page = (CHECKOUT / "docs/design.md").read_text(encoding="utf-8")
    steps = re.findall(r"^\d\. \*\*`([\w.]+)`\*\* in \[[^]]+\]\(([^)]+)\)", page, re.MULTILINE)
    assert 0 < len(steps) <= 8
    for name, file in steps:
        code = (CHECKOUT / "docs" / file).read_text(encoding="utf-8")
        assert all(re.search(rf"(def|class) {part}\b", code) for part in name.split(".")), name
