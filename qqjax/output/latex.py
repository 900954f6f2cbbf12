"""Tables as LaTeX, which needs only the booktabs package."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from qqjax.output.tables import PaperTable

# What fits on a page of the article class in \footnotesize: rows of two lines, and characters.
_ROWS = 19
_CHARACTERS = 76

_LABEL = 24  # characters, past which the rows' labels wrap

_SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "-": "{-}",  # two would become a dash
    "–": "--",
    "—": "---",
    "−": "$-$",
}
# Outside ASCII, what every engine sets with the default fonts: Latin letters with these accents,
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
# these signs, and Greek as mathematics.
_SIGNS = "£€¥°±²³µ×ßæÆœŒøØłŁı‘’“”"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def latex_text(text: str) -> str:
    """Return LaTeX that prints the text as it is."""
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def latex_tables(tables: Sequence[PaperTable], digits: int) -> str:
    """Return the tables, each split into as many as the page needs."""
    floats = [part for table in tables for part in _parts(table, digits)]
    # LaTeX holds only so many waiting floats.
    separator = "\\clearpage\n" if len(floats) > 10 else "\n"
    return "% Needs \\usepackage{booktabs}.\n" + separator.join(floats)


def _parts(table: PaperTable, digits: int) -> Iterator[str]:
    labels, values, errors, stars, power = table.printed(digits)
    footer = np.array(table.footer, str).reshape(-1, 1 + len(table.columns))
    texts = (values, footer[:, 1:], np.char.add(errors, "()"))
    width = max(4, *(np.char.str_len(text).max(initial=0) for text in texts)) + 3
    width = max(width, *(min(len(column), _LABEL) + 3 for column in table.columns))
    label_width = max(map(len, [*labels, *footer[:, 0], table.corner]))
    room = _CHARACTERS - max(min(label_width, _LABEL) - 6, 0)
    blocks = [
        (rows, columns)
        for rows in _split(len(labels), _ROWS - len(footer) if label_width <= _LABEL else 8)
        for columns in _split(len(table.columns), max(room // width, 1))
    ]
    note = f"Figures are in units of $10^{{{power}}}$. " * bool(power) + latex_text(table.note)
    for number, (rows, columns) in enumerate(blocks, start=1):
        count, body = len(columns), []
        for row in rows:
            cells = map(_estimate_cell, values[row, columns], stars[row, columns])
            body.append(_line(_wrapped(labels[row], "left"), *cells))
            if (errors != "").any():
                body.append(_line("", *map(_error_cell, errors[row, columns])) + "[2pt]")
        body += [r"\midrule"] * bool(len(footer))
        body += [
            _line(_wrapped(row[0], "left"), *map(latex_text, row[1 + columns])) for row in footer
        ]
        spanner = [
            _line("", rf"\multicolumn{{{count}}}{{c}}{{{latex_text(table.spanner)}}}"),
            rf"\cmidrule(l){{2-{count + 1}}}",
        ]
        heads = (_wrapped(table.columns[column], "right") for column in columns)
        which = f" (part {number} of {len(blocks)})" * (len(blocks) > 1)
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{latex_text(table.caption)}{which}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{8pt}",
            rf"\begin{{tabular}}{{@{{}}l{'r' * count}@{{\hspace{{12pt}}}}}}",
            r"\toprule",
            *spanner * bool(table.spanner),
            _line(_wrapped(table.corner, "left"), *heads),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            rf"\par\smallskip\parbox{{0.95\linewidth}}{{\scriptsize\raggedright {note}}}",
            r"\end{table}",
        ]
        yield "\n".join(lines) + "\n"


def _wrapped(label: str, side: str) -> str:
    """Return a label, on several lines if it is long. The braces keep a * from the line before."""
    lines = [latex_text(line) for line in textwrap.wrap(label, _LABEL)]
    if len(lines) > 1:
        return rf"\shortstack[{side[0]}]{{" + r"\\{}".join(lines) + "}"
    return "{}" * label.startswith("*") + "".join(lines)


def _split(count: int, most: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // most))


def _estimate_cell(number: str, stars: int) -> str:
    if not number:
        return "--"
    return f"${number}$" + (rf"\rlap{{$^{{{'*' * stars}}}$}}" if stars else "")


def _error_cell(number: str) -> str:
    return rf"({number}\rlap{{)}}" if number else ""


def _line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if character.isupper() else name}$"
    if not character.isprintable():
        return ""
    accents = unicodedata.normalize("NFD", character)[1:]
    if character.isascii() or character in _SIGNS:
        return character
    if character < "\u0180" and accents and accents[0] in _ACCENTS:
        return character
    # XeTeX and LuaTeX take any character. pdfTeX would stop, so it gets the code point.
    return rf"\ifdefined\Umathcode {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"
