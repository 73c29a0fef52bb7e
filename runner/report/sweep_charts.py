"""Charts that compare a sweep's settings. A marker is a mean over seeds, and its bar is the 95% interval."""

import json
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.record.estimates import Estimate, Setting, grouped, having, settings_of
from runner.record.results import Row
from runner.record.wording import is_number, shown
from runner.report.figures import (
    COLOURS,
    MOST_VECTOR_DOTS,
    MUTED,
    chart,
    fit_axis,
    legend,
    log_if_wide,
    named_ticks,
    whole_ticks,
)
from runner.report.text import bounds, is_cost, is_share, label, short_key, title
from runner.tasks.metrics import is_higher_better

MOST_SERIES = len(COLOURS)
MOST_NAMES = 12  # Along an axis.
_MOST_TICKS = 8  # A key with more numeric values than this gets a numeric axis.
_MARKERS = "osD^vP*X"


def ranking(settings: Sequence[Setting], metric: str) -> Figure:
    figure, axes = chart(_axis_title(settings, metric), "")
    for place, setting in enumerate(settings):
        _draw_series(axes, [place], [setting], metric, COLOURS[place == 0], sideways=True)
    _name_rows(figure, axes, *_names(settings))
    _fit(axes, "x", metric, [row for setting in settings for row in setting.rows])
    return figure


def differences(best: Setting, others: Sequence[tuple[Setting, Estimate]], metric: str) -> Figure:
    factor, unit = (100, ", in points") if is_share(metric) else (1, "")
    figure, axes = chart(f"difference in {title(metric)}{unit}", "")
    for place, (_, found) in enumerate(others):
        colour = COLOURS[0] if found.excludes_zero else MUTED
        axes.errorbar(factor * found.mean, place, xerr=factor * (found.margin or 0), fmt="o", color=colour)
    axes.axvline(0, color=COLOURS[1], linewidth=1)
    axes.locator_params(axis="x", nbins=5)
    _name_rows(figure, axes, _names([setting for setting, _ in others])[0], f"against {best.name}")
    return figure


def metric_against_key(rows: Sequence[Row], metric: str, key: str, others: Sequence[str]) -> tuple[Figure, bool]:
    """A series for each combination of the `others` keys if they are few, else their average. And which it was."""
    values = [group[0][key] for group in grouped(rows, [key])]
    sideways = not all(map(is_number, values))
    series = settings_of(rows, others)
    is_averaged = len(series) > MOST_SERIES
    series = [Setting({}, list(rows))] if is_averaged else series
    measure = title(metric) if key == "seed" else _axis_title(settings_of(rows, [key]), metric)
    figure, axes = chart(measure, "") if sideways else chart(short_key(key), measure)
    is_scale = not sideways and len(values) > _MOST_TICKS
    values = values if sideways else sorted(values)
    places = {json.dumps(value): value if is_scale else place for place, value in enumerate(values)}
    handles = []
    for index, one in enumerate(series):
        shift = (0.6 if sideways else 0 if is_scale else 0.25) * (index - (len(series) - 1) / 2) / len(series)
        groups = sorted(grouped(one.rows, [key]), key=lambda group: places[json.dumps(group[0][key])])
        at = [places[json.dumps(group[0][key])] + shift for group in groups]
        is_joined = not sideways and key != "seed" and not (is_scale and is_averaged)
        settings = [Setting({}, group) for group in groups]
        handles.append(_draw_series(axes, at, settings, metric, COLOURS[index], sideways=sideways, is_joined=is_joined))
    names = [shown(value) or "default" for value in values]
    if sideways:
        _name_rows(figure, axes, names, short_key(key), len(series))
    elif is_scale:
        log_if_wide(axes, "x", values)
    else:
        named_ticks(axes, names)
    _fit(axes, "x" if sideways else "y", metric, rows)
    series_legend(figure, handles, series)
    return figure, is_averaged


def _axis_title(settings: Sequence[Setting], metric: str) -> str:
    return title(metric) + ", mean of seeds" * any(len(setting.by_seed(metric)) > 1 for setting in settings)


def mean_and_ends(setting: Setting, metric: str) -> np.ndarray:
    """The interval ends where the metric does. A lone job's time has the interval of its own samples."""
    found, (job, *more) = setting.estimate(metric), having(setting.rows, metric)
    assert found
    if not more and metric == "median_ms" and job["ci95_low_ms"] is not None:
        return np.array([found.mean, job["ci95_low_ms"], job["ci95_high_ms"]])
    return np.clip(found.mean + (found.margin or 0) * np.array([0, -1, 1]), *bounds(metric))


def _draw_series(
    axes: Axes,
    places: Sequence[float],
    settings: Sequence[Setting],
    metric: str,
    colour: str,
    *,
    sideways: bool,
    is_joined: bool = False,
) -> object:
    """Each setting at its place, with a faint dot for each of its jobs."""
    means, *ends = np.array([mean_and_ends(setting, metric) for setting in settings]).T
    dots = [(at, row[metric]) for at, one in zip(places, settings, strict=True) for row in having(one.rows, metric)]
    if len(dots) > len(settings):
        x, y = np.array(dots).T[:: -1 if sideways else 1]
        is_many = len(x) > MOST_VECTOR_DOTS
        axes.plot(x, y, "o", color=MUTED if is_many else colour, alpha=0.25, markeredgewidth=0, rasterized=is_many)
    if sideways:
        return axes.errorbar(means, places, xerr=np.abs(ends - means), fmt="D", color=colour, linewidth=1.3, zorder=3)
    return axes.errorbar(
        places, means, np.abs(ends - means), fmt="D" + "-" * is_joined, color=colour, linewidth=1.3, zorder=3
    )


def _name_rows(figure: Figure, axes: Axes, names: Sequence[str], heading: str, series: int = 1) -> None:
    step = -(-len(names) // (2 * MOST_NAMES))
    wrapped = [textwrap.wrap(label(name, 60), 24) or [""] for name in names[::step]]
    axes.set_yticks(range(0, len(names), step), ["\n".join(lines) for lines in wrapped])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False)
    axes.grid(axis="x")
    figure.suptitle(label(heading, 52), x=0.01, ha="left", fontsize="medium", style="italic")
    figure.set_figheight(1.15 + len(wrapped) * max(0.15 * max(map(len, wrapped)) + 0.12, 0.08 * series))


def _fit(axes: Axes, axis: str, metric: str, rows: Sequence[Row]) -> None:
    """The axis of a cost starts at zero, so that lengths compare."""
    fit_axis(axes, axis, metric, [row[metric] for row in having(rows, metric)], from_zero=is_cost(metric))


def series_legend(figure: Figure, handles: Sequence[object], series: Sequence[Setting]) -> None:
    if series[1:]:
        legend(figure, handles, *_names(series))


def _names(settings: Sequence[Setting]) -> tuple[list[str], str]:
    """Each one's values, and their keys, which need stand only once."""
    names = [", ".join(shown(value) or "default" for value in setting.values.values()) for setting in settings]
    return names, ", ".join(map(short_key, settings[0].values))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Of (time, score) points, those than which no other is both as quick and higher; quickest first."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=lambda index: (points[index][0], -points[index][1])):
        if not front or points[index][1] > points[front[-1]][1]:
            front.append(index)
    return front


def score_against_time(settings: Sequence[Setting], score: str, time: str) -> Figure:
    """The legend names every setting if they are few, and else those on the Pareto front."""
    figure, axes = chart(_axis_title(settings, time), _axis_title(settings, score), 2.9)
    (x, *x_ends), (y, *y_ends) = (np.array([mean_and_ends(one, key) for one in settings]).T for key in (time, score))
    front = pareto_front(list(zip(x, y if is_higher_better(score) else -y, strict=True)))
    spread = np.linspace(0, len(front) - 1, MOST_SERIES).round().astype(int)
    is_few = len(settings) <= MOST_SERIES
    named = range(len(settings)) if is_few else dict.fromkeys(front[index] for index in spread)
    dots = axes.errorbar(x, y, np.abs(y_ends - y), np.abs(x_ends - x), "o", color=MUTED, linewidth=0.7, markersize=3)
    marks = [
        axes.plot(x[index], y[index], marker, color=colour, markersize=7, zorder=4)[0]
        for index, marker, colour in zip(named, _MARKERS, COLOURS, strict=False)
    ]
    (line,) = axes.step(x[front], y[front], "--", where="post", color=COLOURS[6], linewidth=1, zorder=3)
    fit_axis(axes, "x", time, x.tolist())
    fit_axis(axes, "y", score, y.tolist())
    names, keys = _names([settings[index] for index in named])
    names += ["Pareto front", *["other settings"] * (not is_few)]
    legend(figure, [*marks, line, dots][: len(names)], names, keys)
    return figure


def search_progress(trials: Sequence[Row], metric: str, *, maximize: bool) -> Figure:
    figure, axes = chart("job", title(metric))
    jobs, values = zip(*((row["job"], row[metric]) for row in having(trials, metric)), strict=True)
    best = (np.maximum if maximize else np.minimum).accumulate(values)
    handles = [*axes.plot(jobs, values, "o"), *axes.step(jobs, best, where="post")]
    fit_axis(axes, "y", metric, values)
    whole_ticks(axes)
    legend(figure, handles, ["trial", "best so far"])
    return figure
