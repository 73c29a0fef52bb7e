"""Charts that compare a sweep's jobs."""

import itertools
import json
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.record.estimates import grouped
from runner.record.results import Row
from runner.record.wording import is_number, shown
from runner.report.figures import COLOURS, MOST_VECTOR_DOTS, MUTED, chart, legend, log_if_wide, named_ticks, whole_ticks
from runner.report.groups import estimate, having, pareto_front
from runner.report.run_charts import History
from runner.report.text import is_higher_better, is_share, short_key, title

MOST_LINES = len(COLOURS)
_MOST_TICKS = 8  # A key with more numeric values than this gets a numeric axis.
_MOST_NUMBERED = 8
_COSTS = ("_ms", "_s", "_bytes", "params", "flops")  # Endings of the metrics whose axis starts at zero.


def metric_against_key(rows: Sequence[Row], metric: str, key: str, others: Sequence[str]) -> tuple[Figure, str]:
    """A line for each combination of the `others` keys if they are few, else one for their average. And a caption."""
    figure, axes = chart(short_key(key), title(metric))
    places, spacing = _places(axes, rows, key)
    series = grouped(rows, others)
    is_averaged = len(series) > MOST_LINES
    series = [list(rows)] if is_averaged else series
    handles = []
    for index, members in enumerate(series):
        shift = spacing * 0.4 * (index - (len(series) - 1) / 2) / len(series)
        groups = sorted(grouped(members, [key]), key=lambda group: places[group[0]["job"]])
        means, *reaches = zip(*(_mean_and_reaches(group, metric) for group in groups), strict=True)
        if len(groups) < len(members):
            _dots(axes, [(places[row["job"]] + shift + 0.03 * spacing, row[metric]) for row in members], COLOURS[index])
        x = [places[group[0]["job"]] + shift for group in groups]
        style = "o-" if is_number(members[0][key]) and key != "seed" and (spacing or not is_averaged) else "o"
        handles.append(axes.errorbar(x, means, reaches, fmt=style, color=COLOURS[index], linewidth=1.3))
    log_if_wide(axes, "y", [row[metric] for row in rows])
    if metric.endswith(_COSTS) and axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    _series_legend(figure, handles, series, others)
    has_seeds = key != "seed" and len({row.get("seed") for row in rows}) > 1
    caption = f"{title(metric)} by {short_key(key)}"
    caption += ": means over seeds, with 95% intervals. Faint dots are jobs." if has_seeds else "."
    caption = caption[0].upper() + caption[1:]
    return figure, caption + (f" Averaged over {', '.join(map(short_key, others))}." if is_averaged else "")


def _mean_and_reaches(group: Sequence[Row], metric: str) -> tuple[float, float, float]:
    """Downwards and upwards. A lone job's time has the interval of its own samples."""
    (mean, reach), job = estimate(group, metric), group[0]
    if len(group) == 1 and metric == "median_ms" and job["ci95_low_ms"] is not None:
        return mean, abs(mean - job["ci95_low_ms"]), abs(job["ci95_high_ms"] - mean)
    return mean, reach, reach


def _places(axes: Axes, rows: Sequence[Row], key: str) -> tuple[dict[int, float], int]:
    """Where each job stands along the x axis, and the room between neighbouring values: none on a numeric axis."""
    values = [group[0][key] for group in grouped(rows, [key])]
    if all(map(is_number, values)):
        values.sort()
        if len(values) > _MOST_TICKS:
            log_if_wide(axes, "x", values)
            return {row["job"]: row[key] for row in rows}, 0
    named_ticks(axes, [shown(value) or "not set" for value in values])
    order = {json.dumps(value): place for place, value in enumerate(values)}
    return {row["job"]: order[json.dumps(row[key])] for row in rows}, 1


def _dots(axes: Axes, points: Sequence[tuple[float, float]], colour: str) -> None:
    x, y = zip(*points, strict=True)
    axes.plot(x, y, ".", color=colour, alpha=0.45, markeredgewidth=0, rasterized=len(x) > MOST_VECTOR_DOTS)


def _series_legend(figure: Figure, handles: Sequence[object], series: Sequence[list[Row]], keys: Sequence[str]) -> None:
    names = [", ".join(shown(members[0][key]) or "not set" for key in keys) for members in series]
    if len(series) > 1:
        legend(figure, handles, names, ", ".join(map(short_key, keys)))


def score_against_time(groups: Sequence[list[Row]], score: str, time: str) -> tuple[Figure, list[list[Row]]]:
    """And the groups that it numbers: those on the Pareto front, then the others if they are few."""
    figure, axes = chart(title(time), title(score), (5.4, 3.5))
    (x, x_reach), (y, y_reach) = (np.array([estimate(rows, key) for rows in groups]).T for key in (time, score))
    front = pareto_front(list(zip(x, y if is_higher_better(score) else -y, strict=True)))
    dots = axes.errorbar(x, y, y_reach, x_reach, "o", color=MUTED, linewidth=0.8)
    (line,) = axes.step(x[front], y[front], "o-", where="post", color=COLOURS[1], markersize=6, zorder=3)
    numbered = list(dict.fromkeys([*front, *range(len(groups))])) if len(groups) <= _MOST_NUMBERED else front
    for number, index in enumerate(numbered, start=1):
        axes.annotate(str(number), (x[index], y[index]), (-5, 5), textcoords="offset points", ha="right")
    log_if_wide(axes, "x", x)
    log_if_wide(axes, "y", y)
    axes.margins(0.08)
    legend(figure, [line, dots], ["Pareto front", "beaten on both"])
    return figure, [groups[index] for index in numbered]


def learning_curves(
    series: Sequence[list[Row]], histories: Mapping[int, History], keys: Sequence[str], metric: str
) -> Figure:
    """Each series' mean, for as many epochs as all its seeds ran."""
    figure, axes = chart("epoch", title(metric))
    handles = []
    for members in series:
        epochs = zip(*(histories[row["job"]] for row in members), strict=False)
        finite = itertools.takewhile(lambda lines: all(is_number(line.get(metric)) for line in lines), epochs)
        points = [[line | {"seed": seed} for seed, line in enumerate(lines)] for lines in finite]
        means, reaches = np.reshape([estimate(lines, metric) for lines in points], (-1, 2)).T
        x = np.arange(1, len(means) + 1)
        handles += axes.plot(x, means, marker="o" if len(x) <= 30 else "")
        band = np.clip([means - reaches, means + reaches], *((0, 1) if is_share(metric) else (-np.inf, np.inf)))
        axes.fill_between(x, *band, color=handles[-1].get_color(), alpha=0.15, linewidth=0)
    log_if_wide(axes, "y", [value for line in handles for value in np.asarray(line.get_ydata())])
    whole_ticks(axes)
    _series_legend(figure, handles, series, keys)
    return figure


def gradient_norms(series: Sequence[list[Row]], histories: Mapping[int, History], keys: Sequence[str]) -> Figure:
    figure, axes = chart("layer with weights, from input to output", "gradient norm")
    firsts = [[histories[row["job"]][0]["grad_norm"] for row in members] for members in series]
    means = [np.mean([list(norms.values()) for norms in seeds], 0) for seeds in firsts]
    handles = [axes.plot(values, marker="o")[0] for values in means]
    log_if_wide(axes, "y", np.concatenate(means).tolist())
    if all(list(seeds[0]) == list(firsts[0][0]) for seeds in firsts):
        named_ticks(axes, list(firsts[0][0]))
    else:
        whole_ticks(axes)
    _series_legend(figure, handles, series, keys)
    return figure


def search_progress(trials: Sequence[Row], metric: str, *, maximize: bool) -> Figure:
    figure, axes = chart("job", title(metric))
    jobs, values = zip(*((row["job"], row[metric]) for row in having(trials, metric)), strict=True)
    best = (np.maximum if maximize else np.minimum).accumulate(values)
    handles = [*axes.plot(jobs, values, "o"), *axes.step(jobs, best, where="post")]
    log_if_wide(axes, "y", values)
    whole_ticks(axes)
    legend(figure, handles, ["trial", "best so far"])
    return figure
