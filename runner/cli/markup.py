"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence

from runner.cli.text import one_line, width_of

Cells = Sequence[Sequence[str]]

# An underscore inside a word is no emphasis, and stays readable. The last two would start a link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "[": "{[}",  # At the start of a row, this and * would belong to the \\ before.
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MICRO SIGN}": r"$\mu$",
    "°": r"$^\circ$",
    "→": r"$\to$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "²": "$^2$",
    "³": "$^3$",
}
# Unicode's names are LaTeX's, but for one spelling.
_LATEX |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX |= {letter.upper(): _LATEX[letter].title() for letter in "γδθλξπσυφψω"}
# What pdfLaTeX sets without any package: these, and Latin letters with one of these accents.
_PLAIN_LATEX = "ßæÆœŒøØłŁ\N{EN DASH}\N{EM DASH}“”\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}…"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Doubled, they would become a dash or a quotation mark.


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii() or character in _PLAIN_LATEX:
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        dotless = r"\i" if letter == "i" else letter
        return f"\\{_ACCENTS[marks[0]]}{{{dotless}}}"
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop, so it shows the character's number.
    return rf"{{\ifdefined\Umathcode {character}\else (U+{ord(character):04X})\fi}}"


def markdown_table(rows: Cells, text_columns: int) -> str:
    """The first row is the header. Cells are Markdown already; those after `text_columns` align right."""
    header, *body = _padded(rows, text_columns)
    rule = ["-" * (width_of(cell) - 1) + ("-" if index < text_columns else ":") for index, cell in enumerate(header)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def latex_table(rows: Cells, text_columns: int) -> str:
    """Like `markdown_table`. It needs no package."""
    header, *body = (" & ".join(cells) + r" \\" for cells in _padded(rows, text_columns))
    alignment = "l" * text_columns + "r" * (len(rows[0]) - text_columns)
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


def _padded(rows: Cells, text_columns: int) -> list[list[str]]:
    widths = [max(3, *map(width_of, column)) for column in zip(*rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        room = " " * (widths[index] - width_of(cell))
        return cell + room if index < text_columns else room + cell

    return [[pad(index, cell) for index, cell in enumerate(row)] for row in rows]
