"""What the page of one run shows."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from runner.config.yaml_file import dump_yaml
from runner.errors import ConfigError
from runner.layers.registry import is_import_path
from runner.memory import in_units
from runner.record.damage import warn
from runner.record.integrity import damaged_files, read_history
from runner.record.paths import map_paths
from runner.record.record import Record, read_record
from runner.record.results import measures, shape_text
from runner.record.stored_stack import stored_config
from runner.record.wording import shown
from runner.report.example import recover, saved_output
from runner.report.figures import Gallery
from runner.report.layer_views import MOST_LAYERS, Card, layer_views, output_picture
from runner.report.run_charts import prediction_charts, timing_charts, training_charts
from runner.report.text import duration
from runner.runtime.job_cache import JobCache

_LONGEST_CONFIG = 20_000
_MOST_DAMAGED = 5


def run_page(folder: Path, gallery: Gallery) -> dict[str, Any]:
    record = read_record(folder)
    example, classes = recover(folder, record, JobCache()), record["metrics"].get("classes", [])
    views = layer_views(gallery, example, classes)
    if example.input is None and (output := saved_output(folder, record)) is not None:
        views.cards.append(Card("output", "as the run saved it", [output_picture(gallery, "output", output, classes)]))
    trust = ["--allow-import"] * any(is_import_path(layer["type"]) for layer in record["layers"])
    return {
        "about": {**record, "error": name_damage(damaged_files(folder, record), record["error"])},
        "record": record,
        "totals": measures(record),
        "facts": list(_facts(record)),
        "example": example,
        "views": views,
        "most_layers": MOST_LAYERS,
        "training": list(training_charts(gallery, read_history(folder, record))),
        "predictions": list(prediction_charts(gallery, record["metrics"])),
        "timing": list(timing_charts(gallery, record["timing"] or {})),
        "commands": {
            "Beside its folder, repeat it and compare the output": command(["rerun", folder.name, *trust]),
            "Run it afresh from the same config files": first_command(record["overrides"]),
        },
        "config": _config_text(folder, record),
    }


def name_damage(damage: Sequence[str], *notes: str | None) -> str:
    """Names damaged files in the terminal, and gives the note for the top of the page."""
    for message in damage:
        warn(message)
    return "; ".join(filter(None, [*notes, *damage[:_MOST_DAMAGED]]))


def command(arguments: Sequence[str]) -> str:
    return shlex.join(["python", "-m", "runner", *arguments])


def first_command(overrides: Sequence[str], *options: str) -> str | None:
    """None if the config came from Python, so that no command gives it."""
    is_named = any(text.lstrip("+").startswith(("experiment", "layers=", "stack=")) for text in overrides)
    return command([*options, *overrides]) if is_named else None


def _facts(record: Record) -> Iterator[tuple[str, str]]:
    """The headline figures, as (value, what it is)."""
    found, check = measures(record), record["check"]
    if found.get("test_accuracy") is not None:
        yield f"{found['test_accuracy']:.2%}", "test accuracy"
    if "train_s" in found:
        yield f"{found['train_s']:,.1f} s", f"training, {found['epochs']} epochs"
    elif record["output"]:
        yield str(shape_text(record["output"])), "output"
    if found["median_ms"] is not None:
        yield duration(found["median_ms"]), "median time"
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
