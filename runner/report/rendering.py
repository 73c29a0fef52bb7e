"""Filling in the templates. Every value is escaped, so users' text stays text."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from runner.errors import dims
from runner.record.wording import is_number, shown
from runner.report.grids import grids
from runner.report.text import margin, measured, one_line, short_key, title

_TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, content: Mapping[str, Any]) -> str:
    return _templates().get_template(template).render(content)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(_TEMPLATES)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    script = templates.get_template("report.js").render()
    # The page's security policy lets this one script run, and nothing load.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    templates.globals |= {"script": script, "script_hash": script_hash}
    templates.filters |= {"shown": shown, "measured": measured, "dims": dims, "grids": grids, "one_line": one_line}
    templates.filters |= {"margin": margin, "short_key": short_key, "title_of": title}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.tests["numeric"] = is_number
    return templates
