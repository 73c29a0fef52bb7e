"""Values, tables and matrices as terminal text."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size

from runner.record.wording import shown


def printable(text: str) -> str:
    """Users' text must not be able to send the terminal commands."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def show(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def labelled(label: str, text: str) -> str:
    return f"{label:<9} {text}"


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(" ".join(text.split()))


def width_of(text: str) -> int:
    """In a terminal, where some characters take two places."""
    return len(text) if text.isascii() else cell_len(text)


def cut(text: str, width: int, *, middle: bool = False) -> str:
    if width_of(text) <= width:
        return text
    end = text[-(width // 3) :] if middle else ""
    return f"{set_cell_size(text, max(width - 3 - width_of(end), 0))}...{end}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Columns are never cut or wrapped, so that the text can be searched and pasted. Numbers align right."""
    lines = []
    for name, *values in zip(header, *rows, strict=True):
        cells = [" ".join(shown(value).split()) for value in values]
        width = max(map(len, [name, *cells]))
        align = str.rjust if all(type(value) in (int, float, type(None)) for value in values) else str.ljust
        lines.append([align(text, width) for text in (name, "-" * width, *cells)])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*lines, strict=True))


def matrix(rows: Sequence[Sequence[float]]) -> list[str]:
    cells = [
        [f"{value + 0:.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.4g}" for value in row]
        for row in rows
    ]
    width = max(len(text) for row in cells for text in row)
    return ["  " + "  ".join(text.rjust(width) for text in row) for row in cells]


def shown_path(path: Path) -> str:
    """Short, and quoted so that it can be pasted into a command."""
    is_below = path.is_absolute() and path.is_relative_to(Path.cwd())
    text = str(path.relative_to(Path.cwd()) if is_below else path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def program() -> str:
    """As the user started it. After `pipx install`, `python -m runner` would not work."""
    return "convrunner" if Path(sys.argv[0]).stem == "convrunner" else "python -m runner"


def command(name: str, folder: Path) -> str:
    return f"{program()} {name} {shown_path(folder)}"
