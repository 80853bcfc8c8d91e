"""Rows of text in each markup. Whatever the cells hold stays text."""

import html
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # After \\, these would be its arguments.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def plain(rows: Rows) -> str:
    """Columns padded with spaces."""
    cells = [list(map(_one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def markdown_text(text: str) -> str:
    """Text that no Markdown reader takes for markup."""
    escaped = re.sub(r"[\\`*|]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", _one_line(text))
    return re.sub("[$~]", lambda sign: f"&#{ord(sign[0])};", html.escape(escaped, quote=False))


def markdown(rows: Rows, notes: Sequence[str] = ()) -> str:
    """A pipe table whose first row is the header, with its notes below."""
    header, *body = (f"| {' | '.join(map(markdown_text, row))} |\n" for row in rows)
    table = "".join([header, "|---" * len(rows[0]) + "|\n", *body])
    return f"{table}\n{markdown_text(' '.join(notes))}\n" if notes else table


def latex(rows: Rows, notes: Sequence[str]) -> str:
    """A whole document with one booktabs table, which shrinks to the page if it must."""
    header, *body = (
        " & ".join(_one_line(cell).translate(_LATEX) for cell in row) + r" \\" for row in rows
    )
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_one_line(' '.join(notes)).translate(_LATEX)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
