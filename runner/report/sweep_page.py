"""What the page of a sweep shows."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.phrases import some
from runner.record.estimates import Setting, grouped, having, settings_of
from runner.record.integrity import damaged_files
from runner.record.results import Row
from runner.record.sweep_folder import SweepFolder
from runner.record.tables import search_results
from runner.record.wording import shown
from runner.report import sweep_charts
from runner.report.answer import answer
from runner.report.commands import command, first_command, on_run
from runner.report.figures import Gallery, Picture
from runner.report.job_details import job_details
from runner.report.run_page import name_damage
from runner.report.study import Study
from runner.report.sweep_outputs import side_by_side
from runner.report.sweep_training import training_charts
from runner.report.text import short_key, title
from runner.tasks.metrics import describe

_MOST_ROWS = 5_000
_MOST_ERRORS, _MOST_EFFECTS = 3, 12
_MOST_CHOICES = 30  # In a filter's menu.
_TIMES = ("median_ms", "backward_ms", "train_s")


def sweep_page(folder: Path, gallery: Gallery, example: str) -> dict[str, Any]:
    study = Study(SweepFolder(folder))
    sweep, rows, listed = study.sweep, study.rows, study.rows[:_MOST_ROWS]
    counts = Counter(row["status"] for row in rows)
    is_finished = counts["completed"] + counts["failed"] == sweep.header["jobs"]
    started = (job for job in study.jobs.values() if job[0].exists())
    damage = [*sweep.damage, *(message for job in started for message in damaged_files(*job))]
    statuses = {"failed": f"{counts['failed']:,} of {len(rows):,} failed"} if counts["failed"] else {}
    statuses |= {} if is_finished else {"unfinished": "unfinished"}
    return {
        "about": sweep.header | {"error": name_damage(damage)},
        "statuses": statuses or {"completed": "completed"},
        "answer": answer(study),
        "facts": list(_facts(study, counts)),
        "study": study,
        "rows": [(row, job_details(study, row["job"])) for row in listed],
        "errors": _errors(rows),
        "menus": _menus(listed, [*study.keys, "status"]),
        "summary": [*study.ranked, *(one for one in study.settings if not one.estimate(study.metric or ""))][
            :_MOST_ROWS
        ],
        "results": [*_searches(gallery, study), *_rankings(gallery, study)],
        "effects": list(itertools.islice(_effects(gallery, study), _MOST_EFFECTS)),
        "fronts": list(_fronts(gallery, study)),
        "curves": list(training_charts(gallery, study)),
        "outputs": side_by_side(gallery, study, example),
        "env": study.jobs[study.done[0]["job"]][1]["env"] if study.done else None,
        "commands": {
            "Beside its folder, finish it": None if is_finished and not damage else command("resume", folder.name),
            **_rerun(study),
            "Run the sweep afresh from the same config files": first_command(sweep.header["overrides"], "-m"),
        },
    }


def _facts(study: Study, counts: Counter[str]) -> Iterator[tuple[str, str]]:
    if study.has_seeds:
        yield shown(len(study.settings)), "settings" if study.settings[1:] else "setting"
        yield shown(len(grouped(study.rows, ["seed"]))), "seeds"
    yield shown(study.sweep.header["jobs"]), "jobs"
    for status, count in counts.items():
        yield shown(count), status


def _errors(rows: Sequence[Row]) -> list[str]:
    """The commonest reasons, each with its jobs."""
    groups = sorted(grouped([row for row in rows if row["error"]], ["error"]), key=len, reverse=True)
    return [
        f"{'Jobs' if same[1:] else 'Job'} {some([row['job'] for row in same], 6)}: {same[0]['error']}"
        for same in groups[:_MOST_ERRORS]
    ]


def _rerun(study: Study) -> dict[str, str]:
    if not (rows := having(study.ranked[0].rows) if study.ranked else study.done):
        return {}
    job, which = rows[0]["job"], ", of the leading setting," * bool(study.ranked[1:])
    purpose = f"Beside its folder, repeat job {job}{which} and compare its output. Each job's row has its own command"
    return {purpose: on_run("rerun", study.path_of(job), study.jobs[job][1])}


def _menus(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[str]]:
    choices = {key: list(dict.fromkeys(filter(None, (shown(row[key]) for row in rows)))) for key in keys}
    return {key: values for key, values in choices.items() if 1 < len(values) <= _MOST_CHOICES}


def _searches(gallery: Gallery, study: Study) -> Iterator[Picture]:
    for search, trials, best in search_results(study.sweep, study.tables):
        where = Setting({key: best[key] for key in study.tables.keys}, []).name
        figure = sweep_charts.search_progress(trials, search.metric, maximize=search.maximize)
        yield gallery.add(figure, "search", f"The best is job {best['job']}, at {shown(best[search.metric])}: {where}.")


def _how_to_read(study: Study) -> str:
    return " Diamonds are means over seeds, with 95% intervals. Faint dots are jobs." * study.has_seeds


def _rankings(gallery: Gallery, study: Study) -> Iterator[Picture]:
    if not (metric := study.metric) or not study.ranked[1:]:
        return
    best, *others = leading = study.ranked[: sweep_charts.MOST_NAMES]
    which = f"The best {len(leading)} of {len(study.ranked):,}" if len(study.ranked) > len(leading) else "The"
    caption = f"{which} settings by {title(metric, with_unit=False)}{study.timed_on(metric)}.{_how_to_read(study)}"
    yield gallery.add(sweep_charts.ranking(leading, metric), "ranking", caption)
    if paired := [(other, found) for other in others if (found := other.difference(best, metric)) and found.n > 1]:
        caption = (
            "Differences paired by seed, with 95% intervals. Where one is grey, the seeds cannot tell the two apart."
        )
        yield gallery.add(sweep_charts.differences(best, paired, metric), "differences", caption)


def _effects(gallery: Gallery, study: Study) -> Iterator[Picture]:
    """The deciding metric and the times, and without a score the output's mean. None that never changes."""
    keys, is_scored = study.factors or study.keys, bool(study.metric and describe(study.metric))
    wanted = [study.metric, *_TIMES, *(() if is_scored else ("output_mean",))]
    for metric, key in itertools.product([key for key in study.columns if key in wanted], keys):
        rows = having(study.done, metric)
        values = grouped(rows, [key])
        is_ranking = metric == study.metric and keys == [key] and isinstance(rows[0][key], str)
        if len(grouped(rows, [metric])) > 1 and values[1:] and not is_ranking:
            others = [other for other in keys if other != key]
            figure, is_averaged = sweep_charts.metric_against_key(rows, metric, key, others)
            caption = f"The {title(metric, with_unit=False)}{study.timed_on(metric)}, by {short_key(key)}."
            caption += _how_to_read(study) * (key != "seed")
            caption += f" Averaged over {', '.join(map(short_key, others))}." * is_averaged
            yield gallery.add(figure, f"{metric}-by-{key}", caption)


def _fronts(gallery: Gallery, study: Study) -> Iterator[Picture]:
    """A chart for inference time and one for training time."""
    if not (metric := study.metric) or not describe(metric):
        return
    for time in ("median_ms", "train_s"):
        if (settings := settings_of(having(study.done, metric, time), study.keys))[1:]:
            caption = f"Against {title(time, with_unit=False)}{study.timed_on(time)}."
            caption += " On the front, no other setting is both quicker and better."
            yield gallery.add(sweep_charts.score_against_time(settings, metric, time), f"pareto-{time}", caption)
