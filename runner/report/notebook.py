"""A result's display in a notebook."""

import html
from pathlib import Path

from runner.report.page import make_report

_ALLOWED = "allow-scripts allow-downloads"
_FRAME = "width: 100%; height: 720px; resize: vertical; overflow: auto; border: 1px solid #d7dce3; border-radius: 8px"


def notebook_html(folder: Path) -> str:
    """The report in a sandboxed frame: neither its style and script nor the notebook's reach the other."""
    page = html.escape(make_report(Path(folder)).html)
    return f'<iframe title="convrunner report" sandbox="{_ALLOWED}" style="{_FRAME}" srcdoc="{page}"></iframe>'
