"""A run's or a sweep's folder as one HTML page that needs no other file and no network."""

import re
from dataclasses import dataclass
from pathlib import Path

from runner.atomic import write_atomic
from runner.errors import ConfigError
from runner.record.record import RESULT
from runner.record.sweep_folder import is_sweep
from runner.report.figures import Gallery, Picture, report_style
from runner.report.rendering import render
from runner.report.run_page import run_page
from runner.report.sweep_page import sweep_page

PAGE = "report.html"
FIGURES = "figures"
_NAMED_FIGURE = re.compile(rf'title="{FIGURES}/([\w.+-]+\.(?:png|svg))"')


@dataclass(frozen=True)
class Report:
    html: str
    pictures: list[Picture]

    def write(self, folder: Path) -> None:
        """The page and its figures. Those of the page that it replaces are removed, and no other file."""
        page, figures = folder / PAGE, folder / FIGURES
        is_ours = page.is_file() and not figures.is_symlink()  # A mailed folder's link could lead to anyone's files.
        earlier = _NAMED_FIGURE.findall(page.read_text("utf-8", "replace")) if is_ours else []
        figures.mkdir(parents=True, exist_ok=True)
        for name in earlier:
            (figures / name).unlink(missing_ok=True)
        for picture in self.pictures:
            write_atomic(figures / picture.file, picture.content)
        self.write_page(page)

    def write_page(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, self.html)


def make_report(folder: Path, example: str = "0") -> Report:
    """`example` is the position or the name of the one to show."""
    folder = folder.resolve()
    if not (is_sweep(folder) or (folder / RESULT).is_file()):
        raise ConfigError(f"{folder} is not the folder of a run or a sweep, which is OUT/NAME/TIMESTAMP-ID")
    template, describe = ("sweep.html", sweep_page) if is_sweep(folder) else ("run.html", run_page)
    gallery = Gallery()
    with report_style():
        content = describe(folder, gallery, example)
    return Report(render(template, content | {"folder": folder.name}), list(gallery.pictures.values()))
