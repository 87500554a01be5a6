"""Tables as Markdown and as LaTeX, in which every name stays text."""

import re
from collections.abc import Callable, Iterable
from itertools import chain

from tabulate import tabulate

from ida.studies.report.tables import NO_VALUE, Line, Table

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
        if table.header:
            header = [*map(escaped, table.header)]
            sides = ["left", *["right"] * (len(header) - 1)]
            rows = chain(*_rows(table, escaped, "**{}**"))
            blocks.append(tabulate(rows, header, "pipe", colalign=sides, disable_numparse=True))
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    lines = ["% Needs \\usepackage{booktabs}."]
    for table in tables:
        caption = escaped(f"{table.title}. {table.caption}")
        if not table.header:
            lines += ["", f"% {caption}"]
            continue
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines.append(rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}")
        parts = [[*map(escaped, table.header)]], *_rows(table, escaped, r"\textbf{{{}}}")
        for number, rows in enumerate(filter(None, parts)):
            lines.append(r"\midrule" if number else r"\toprule")
            lines += [" & ".join(row) + r" \\" for row in rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _rows(
    table: Table, escaped: Callable[[str], str], bold: str
) -> tuple[list[list[str]], list[list[str]]]:
    """Our rows, and the published ones."""

    def row(line: Line, mark: str = "") -> list[str]:
        cells = enumerate(map(escaped, line.cells))
        name = escaped(f"{line.name} {mark}")
        return [name, *(bold.format(cell) if i in line.best else cell for i, cell in cells)]

    return [row(line) for line in table.lines], [row(line, _PUBLISHED) for line in table.published]
