"""A run's or a sweep's folder as one HTML page that needs no other file and no network."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

import jinja2

from runner.atomic import write_atomic
from runner.errors import ConfigError, dims
from runner.record.record import RESULT
from runner.record.sweep_folder import is_sweep
from runner.record.wording import is_number, shown
from runner.report.figures import Gallery, Picture, report_style
from runner.report.grids import grids
from runner.report.run_page import run_page
from runner.report.sweep_page import sweep_page
from runner.report.text import measured, short_key, title

PAGE = "report.html"
FIGURES = "figures"
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Report:
    html: str
    pictures: list[Picture]

    def write(self, folder: Path) -> None:
        (folder / FIGURES).mkdir(parents=True, exist_ok=True)
        for picture in self.pictures:
            write_atomic(folder / FIGURES / picture.file, picture.content)
        write_atomic(folder / PAGE, self.html)


def make_report(folder: Path, example: str = "0") -> Report:
    """`example` is the position or the name of the one to show."""
    folder = folder.resolve()
    if not (is_sweep(folder) or (folder / RESULT).is_file()):
        raise ConfigError(f"{folder} is not the folder of a run or a sweep, which is OUT/NAME/TIMESTAMP-ID")
    template, describe = ("sweep.html", sweep_page) if is_sweep(folder) else ("run.html", run_page)
    gallery = Gallery()
    with report_style():
        content = describe(folder, gallery, example)
    html = _templates().get_template(template).render(content, folder=folder.name)
    return Report(html, list(gallery.pictures.values()))


def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(_TEMPLATES)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    # The page's security policy lets this one script run, and nothing load.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    templates.globals |= {"script": script, "script_hash": script_hash}
    templates.filters |= {
        "shown": shown,
        "measured": measured,
        "dims": dims,
        "grids": grids,
        "short_key": short_key,
        "title_of": title,
    }
    templates.tests["numeric"] = is_number
    return templates
