"""What the page of a sweep shows."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.record.estimates import grouped
from runner.record.integrity import damaged_files, read_history
from runner.record.results import Row
from runner.record.sweep_folder import SweepFolder
from runner.record.tables import Tables, columns, search_results, sweep_tables
from runner.record.wording import shown
from runner.report import sweep_charts
from runner.report.figures import Gallery, Picture
from runner.report.groups import best_first, estimate, having
from runner.report.run_page import command, first_command, name_damage
from runner.report.sweep_outputs import side_by_side
from runner.report.text import MEASURES, SPLITS, duration, score, settings_text, title
from runner.tasks.base import LOSS
from runner.tasks.metrics import leading_keys, metrics_in

_MOST_ROWS = 5_000
_MOST_ERRORS = 3
_SIZES = ("params", "flops", "peak_memory_bytes")  # They are known before a sweep runs, so are not its result.
_MOST_CHOICES = 30  # In a filter's menu.


def sweep_page(folder: Path, gallery: Gallery, example: str) -> dict[str, Any]:
    sweep = SweepFolder(folder)
    tables = sweep_tables(sweep)
    rows, done = tables.results, having(tables.results)
    keys = [key for key in tables.keys if key != "seed"]
    metrics, scores = _metrics(sweep, done), _scores(sweep, done)
    leading = [key for key in metrics if key in (metrics[0], "median_ms") and key not in _SIZES] or ["output_std"]
    is_finished = len(rows) == sweep.header["jobs"] and all(row["status"] in ("completed", "failed") for row in rows)
    started = (job for job in sweep.records() if job[0].exists())
    damage = [*sweep.damage, *(message for job in started for message in damaged_files(*job))]
    return {
        "about": sweep.header | {"status": "completed" if is_finished else "unfinished", "error": name_damage(damage)},
        "facts": list(_facts(sweep, tables, keys, scores)),
        "keys": tables.keys,
        "metrics": metrics,
        "rows": rows[:_MOST_ROWS],
        "job_count": len(rows),
        "errors": Counter(row["error"] for row in rows if row["error"]).most_common(_MOST_ERRORS),
        "menus": _menus(rows[:_MOST_ROWS], [*tables.keys, "status"]),
        "summary": tables.summary[:_MOST_ROWS],
        "effects": [*_searches(gallery, sweep, tables), *_effects(gallery, done, leading, keys or tables.keys)],
        "other_effects": list(_effects(gallery, done, [m for m in metrics if m not in leading], keys or tables.keys)),
        "curves": list(_curves(gallery, sweep, done, keys)),
        "fronts": list(_fronts(gallery, done, keys, scores)),
        "outputs": side_by_side(gallery, sweep, rows, keys or tables.keys, example),
        "env": sweep.record(done[0]["job"])["env"] if done else None,
        "commands": {
            "Finish it": None if is_finished and not damage else command(["resume", folder.name]),
            "Beside its folder, repeat one job and compare its output": command(
                ["rerun", f"{folder.name}/{sweep.job_folder(0).name}"]
            ),
            "Run the sweep afresh from the same config files": first_command(sweep.header["overrides"], "-m"),
        },
    }


def _scores(sweep: SweepFolder, done: Sequence[Row]) -> list[str]:
    """What settings are judged by. To pick a search's best trial by a test figure would be to tune on that split."""
    splits = ["val_"] if sweep.header["searches"] else ["test_", "train_"]
    return next(filter(None, ([key for key in leading_keys(done, split) if having(done, key)] for split in splits)), [])


def _metrics(sweep: SweepFolder, done: Sequence[Row]) -> list[str]:
    """Those that some job has, the most telling first."""
    searched = [search.metric for _, search, _ in sweep.searches()]
    measured = [key for key in MEASURES if any(row.get(key) for row in done)]
    times = [key for key in measured if key.endswith(("_ms", "_s"))]
    others = [split + metric.name for metric in metrics_in(columns(done)) for split in SPLITS]
    ordered = [*searched, *leading_keys(done, "test_", "val_", "train_"), *times, *others, *measured]
    return [key for key in dict.fromkeys(ordered) if having(done, key)]


def _facts(sweep: SweepFolder, tables: Tables, keys: Sequence[str], scores: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield shown(sweep.header["jobs"]), "jobs"
    for status, count in Counter(row["status"] for row in tables.results).items():
        yield shown(count), status
    for metric in [*scores, "median_ms"]:
        if groups := grouped(having(tables.results, metric), keys):
            best = best_first(groups, metric)[0]
            mean, where = estimate(best, metric).mean, settings_text({key: best[0][key] for key in keys})
            if metric in scores:
                yield score(metric, mean), f"best {title(metric, with_unit=False)}\n{where}".strip()
            else:
                yield duration(mean), f"lowest median time\n{where}".strip()


def _menus(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[str]]:
    choices = {key: list(dict.fromkeys(filter(None, (shown(row[key]) for row in rows)))) for key in keys}
    return {key: values for key, values in choices.items() if 1 < len(values) <= _MOST_CHOICES}


def _searches(gallery: Gallery, sweep: SweepFolder, tables: Tables) -> Iterator[Picture]:
    for search, trials, best in search_results(sweep, tables):
        where = settings_text({key: best[key] for key in tables.keys})
        figure = sweep_charts.search_progress(trials, search.metric, maximize=search.maximize)
        yield gallery.add(figure, "search", f"The best is job {best['job']}, at {shown(best[search.metric])}: {where}.")


def _effects(gallery: Gallery, done: Sequence[Row], metrics: Sequence[str], keys: Sequence[str]) -> Iterator[Picture]:
    """Nothing for a metric or a key that is the same in every completed job."""
    for metric, key in itertools.product(metrics, keys):
        rows = having(done, metric)
        if len(grouped(rows, [metric])) > 1 and len(grouped(rows, [key])) > 1:
            others = [other for other in keys if other != key]
            figure, caption = sweep_charts.metric_against_key(rows, metric, key, others)
            yield gallery.add(figure, f"{metric}-by-{key}", caption)


def _curves(gallery: Gallery, sweep: SweepFolder, done: Sequence[Row], keys: Sequence[str]) -> Iterator[Picture]:
    metric = next((key for key in leading_keys(done, "val_") if having(done, key)), LOSS.name)
    series = grouped(having(done, metric), keys)
    note = " Lines are means over seeds." if series and len(series[0]) > 1 else ""
    bands = " Bands are 95% intervals." if note else ""
    if len(series) > sweep_charts.MOST_LINES:
        series = best_first(series, metric)[: sweep_charts.MOST_LINES]
        note += f" These are the {len(series)} best settings."
    histories = {row["job"]: read_history(*sweep.job(row["job"])) for rows in series for row in rows}
    series = [kept for rows in series if (kept := [row for row in rows if histories[row["job"]]])]
    if any(len(history) > 1 for history in histories.values()):
        figure = sweep_charts.learning_curves(series, histories, keys, metric)
        yield gallery.add(figure, "learning-curves", f"Learning curves.{note}{bands}")
    if series:
        figure = sweep_charts.gradient_norms(series, histories, keys)
        yield gallery.add(figure, "gradient-norm", f"Gradient norm by depth in the first epoch.{note}")


def _fronts(
    gallery: Gallery, done: Sequence[Row], keys: Sequence[str], scores: Sequence[str]
) -> Iterator[tuple[Picture, list[str]]]:
    """A chart for inference time and one for training time, each with the settings that it numbers."""
    for metric, time in itertools.product(scores, ("median_ms", "train_s")):
        if groups := grouped(having(done, metric, time), keys):
            figure, numbered = sweep_charts.score_against_time(groups, metric, time)
            names = [settings_text({key: rows[0][key] for key in keys}) or "all seeds" for rows in numbered]
            caption = "On the front, no other setting is both quicker and better."
            yield gallery.add(figure, f"pareto-{time}", caption), names
