"""Tables as Markdown and as LaTeX, in which every name stays text."""

import re
from collections.abc import Callable, Iterable

from pandas import DataFrame, concat

from ida.studies.report.tables import NO_VALUE, Table

_PUBLISHED = "(published, AlexNet)"
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, a bare [ or * would be read as an option of \\.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        NO_VALUE: "--",
    }
)


def as_markdown(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>#|&~$]", r"\\\g<0>", " ".join(text.split()))

    blocks = []
    for table in tables:
        blocks += [f"## {escaped(table.title)}", escaped(table.caption)]
        if len(table.cells):
            texts = _texts(table, escaped, "**{}**")
            sides = ["left", *["right"] * (texts.shape[1] - 1)]
            blocks.append(texts.to_markdown(index=False, colalign=sides, disable_numparse=True))
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    blocks = ["% Needs \\usepackage{booktabs}.\n"]
    for table in tables:
        caption = escaped(f"{table.title}. {table.caption}")
        if len(table.cells):
            texts = _texts(table, escaped, r"\textbf{{{}}}")
            ours, columns = table.cells.shape
            if len(table.published):  # a rule sets those rows off
                texts.iloc[ours, 0] = f"\\midrule\n{texts.iloc[ours, 0]}"
            layout = {"column_format": "l" + "r" * columns, "position_float": "centering"}
            blocks.append(texts.style.hide().to_latex(caption=caption, hrules=True, **layout))
        else:
            blocks.append(f"% {caption}\n")
    return "\n".join(blocks)


def _texts(table: Table, escaped: Callable[[str], str], bold: str) -> DataFrame:
    """Our rows and then the published ones, each after its method."""
    cells = table.cells.map(escaped)
    ours = cells.mask(table.best, cells.map(bold.format))
    published = table.published.map(escaped).rename(lambda method: f"{method} {_PUBLISHED}")
    texts = concat([ours, published]).rename(index=escaped, columns=escaped)
    return texts.reset_index(names="Method")
