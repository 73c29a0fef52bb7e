"""What the page of one run shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from runner.config.yaml_file import dump_yaml
from runner.data.summary import summary_lines
from runner.errors import ConfigError, RunError
from runner.memory import in_units
from runner.record.damage import warn
from runner.record.integrity import damaged_files, read_history
from runner.record.paths import map_paths
from runner.record.record import Record, read_record
from runner.record.results import measures, shape_text
from runner.record.step_log import read_steps
from runner.record.stored_stack import stored_config
from runner.record.wording import shown
from runner.report.commands import first_command, on_run
from runner.report.evaluation import Evaluation
from runner.report.example import Example, recover, saved_outputs
from runner.report.figures import Gallery
from runner.report.gradient_views import gradient_views
from runner.report.graph_figures import graph_figures
from runner.report.layer_views import MOST_LAYERS, Card, layer_views, output_picture
from runner.report.prediction_views import Group, prediction_views
from runner.report.run_charts import prediction_charts, timing_charts, training_charts
from runner.report.step_figures import saved_steps
from runner.report.text import batch_size, duration, score, title
from runner.runtime.job_cache import JobCache
from runner.tasks.metrics import metrics_in

_LONGEST_CONFIG = 20_000
_MOST_DAMAGED = 5
_MOST_SCORES = 2


def run_page(folder: Path, gallery: Gallery, choice: str) -> dict[str, Any]:
    record = read_record(folder)
    example, classes = recover(folder, record, JobCache(), choice), record["metrics"].get("classes", [])
    views = layer_views(gallery, example, classes)
    needs_outputs = example.input is None or (example.job and example.job.task)
    saved = saved_outputs(folder, record) if needs_outputs else None
    if example.input is None and saved is not None:
        output = output_picture(gallery, "output", saved[example.index], classes)
        views.cards.append(Card("output", f"of {example.name}, as the run saved it", [output]))
    gradients = gradient_views(gallery, folder, example) if record["gradients"] else None
    kept = record["metrics"].get("kept_epoch")
    return {
        "about": {**record, "error": name_damage(damaged_files(folder, record), record["error"])},
        "statuses": {record["status"]: record["status"]},
        "record": record,
        "graph": graph_figures(gallery, record),
        "steps": list(saved_steps(gallery, "step", views.steps)),
        "steps_back": list(saved_steps(gallery, "step-back", gradients.steps if gradients else [])),
        "totals": measures(record),
        "facts": list(_facts(record)),
        "example": example,
        "views": views,
        "most_layers": MOST_LAYERS,
        "training": list(training_charts(gallery, read_history(folder, record), read_steps(folder), kept)),
        "predictions": list(prediction_charts(gallery, record["metrics"])),
        "results": _results(gallery, record, example, saved),
        "gradients": gradients,
        "data": _data(record),
        "weights": _weights(record),
        "timing": list(timing_charts(gallery, record["timing"] or {})),
        "commands": {
            "Beside its folder, repeat it and compare the output": on_run("rerun", folder.name, record),
            "Run it afresh from the same config files": first_command(record["overrides"]),
        },
        "config": _config_text(folder, record),
    }


def _results(gallery: Gallery, record: Record, example: Example, saved: np.ndarray | None) -> list[Group]:
    try:
        if (job := example.job) and job.task:
            return prediction_views(gallery, example, Evaluation(job, job.task, example.weights, saved))
    except (ConfigError, RunError) as error:
        return [Group("Examples", f"They cannot be shown: {error}.")]
    if job is None and metrics_in(record["metrics"]):
        return [Group("Examples", "They cannot be shown without the run's files; see the note under Feature maps.")]
    return []


def _data(record: Record) -> list[str]:
    """A run of the first release recorded its classes alone."""
    summary: Any = record["data"] or {"classes": record["metrics"].get("classes", []), "notes": []}
    return summary_lines(summary)


def _weights(record: Record) -> dict[str, Any] | None:
    if not (source := record["settings"].get("weights")):
        return None
    report = record["weights"] or {}
    kinds = {"loaded": "loaded", "drawn": "drawn afresh", "left_over": "left over in the file"}
    return {
        "source": source if source.startswith("hf:") else PurePath(source).name,
        "tensors": {meaning: report[key] for key, meaning in kinds.items() if report.get(key)},
        "differences": report.get("differences"),
    }


def name_damage(damage: Sequence[str], *notes: str | None) -> str:
    """Names damaged files in the terminal, and gives the note for the top of the page."""
    for message in damage:
        warn(message)
    return "; ".join(filter(None, [*notes, *damage[:_MOST_DAMAGED]]))


def _facts(record: Record) -> Iterator[tuple[str, str]]:
    """The headline figures, as (value, what it is)."""
    found, check = measures(record), record["check"]
    for key in (split + metric.name for metric in metrics_in(found)[:_MOST_SCORES] for split in ("test_", "train_")):
        if found.get(key) is not None:
            yield score(key, found[key]), title(key, with_unit=False)
    if "train_s" in found:
        yield f"{found['train_s']:,.1f} s", f"training, {found['epochs']} epoch{'s' * (found['epochs'] != 1)}"
        yield f"epoch {found['kept_epoch']}", "gave the kept weights"
    elif record["output"]:
        yield str(shape_text(record["output"])), "output"
    if found["median_ms"] is not None:
        yield duration(found["median_ms"]), f"median time, batch of {shown(batch_size(record))}"
    if found["params"]:
        yield shown(found["params"]), "parameters"
    if found["peak_memory_bytes"]:
        yield in_units(found["peak_memory_bytes"]), "peak memory"
    if check:
        yield "passed" if check["passed"] else "failed", "check against float64"


def _config_text(folder: Path, record: Record) -> str | None:
    """Without the paths of the machine that it ran on: the page is for handing on."""
    try:
        config, _ = stored_config(folder, record)
    except ConfigError:
        return None
    config.pop("out", None)
    text = dump_yaml(map_paths(config, lambda path: PurePath(path).name))
    return text if len(text) <= _LONGEST_CONFIG else f"{text[:_LONGEST_CONFIG]}\n# The rest is in config.yaml."
