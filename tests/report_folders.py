"""Reading a report, and making sweeps with chosen results from one real job."""

import html
import json
import re
from pathlib import Path

from commands import record_of

from runner.report.page import make_report

CONV = {"type": "conv", "filters": 2, "size": 3}
TRAINING = {
    "input": {"source": "digits", "limit": 64},
    "layers": [CONV, {"type": "dense", "units": 10}],
    "train": {"epochs": 2},
}
RELEASED = Path(__file__).with_name("formats") / "1"


def text_of(report):
    return html.unescape(re.sub(r"data:image[^\"]+", "", report.html))


def report_of(folder):
    """The page's text, and the names of its figures."""
    made = make_report(Path(folder))
    return text_of(made), {picture.file for picture in made.pictures}


def invented_sweep(folder, real_job, jobs, history=None):
    """Each of `jobs` is its swept values, and the metrics or timings in which it differs from `real_job`."""
    record, header = record_of(real_job), json.loads((RELEASED / "sweep.json").read_text())
    (folder := Path(folder)).mkdir()
    (folder / "sweep.json").write_text(json.dumps(header | {"jobs": len(jobs), "overrides": [], "files": []}))
    spec = {"config": {"name": "x"}, "overrides": [], "changes": {}}
    (folder / "jobs.jsonl").write_text("".join(json.dumps(spec | {"swept": swept}) + "\n" for swept, _ in jobs))
    for index, (swept, changes) in enumerate(jobs):
        (job := folder / str(index).zfill(len(str(len(jobs) - 1)))).mkdir()
        timing = {key: value for key, value in changes.items() if key in record["timing"]}
        metrics = {key: value for key, value in changes.items() if key not in timing}
        changed = {"swept": swept, "timing": record["timing"] | timing, "metrics": record["metrics"] | metrics}
        (job / "result.json").write_text(json.dumps(record | changed))
        for name in ("config.yaml", "metrics.jsonl"):
            if (real_job / name).exists():
                (job / name).hardlink_to(real_job / name)
        if history:
            (job / "metrics.jsonl").unlink()
            (job / "metrics.jsonl").write_text(history)
    return folder
