"""How a sweep's settings trained: their learning curves, and their gradients by depth."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from runner.record.estimates import Setting, having
from runner.record.wording import is_number
from runner.report.figures import Gallery, Picture, chart, fit_axis, log_if_wide, named_ticks, whole_ticks
from runner.report.study import Study
from runner.report.sweep_charts import MOST_SERIES, mean_and_ends, series_legend
from runner.report.text import title
from runner.tasks.base import LOSS
from runner.tasks.metrics import leading_keys


def training_charts(gallery: Gallery, study: Study) -> Iterator[Picture]:
    metric = next((key for key in leading_keys(study.done, "val_") if having(study.done, key)), LOSS.name)
    is_many = len(study.settings) > MOST_SERIES
    series = [
        Setting(setting.values, rows)
        for setting in (study.ranked[:MOST_SERIES] if is_many else study.settings)
        if (rows := [row for row in having(setting.rows, metric) if study.history(row["job"])])
    ]
    note = " Lines are means over seeds." * study.has_seeds + f" These are the {len(series)} best settings." * is_many
    if any(study.history(row["job"])[1:] for setting in series for row in setting.rows):
        caption = f"Learning curves.{note}" + " Bands are 95% intervals." * study.has_seeds
        yield gallery.add(_learning_curves(study, series, metric), "learning-curves", caption)
    if series:
        caption = f"Gradient norm by depth in the first epoch.{note}"
        yield gallery.add(_gradient_norms(study, series), "gradient-norm", caption)


def _learning_curves(study: Study, series: Sequence[Setting], metric: str) -> Figure:
    """Each series' mean, for as many epochs as all its seeds ran."""
    figure, axes = chart("epoch", title(metric))
    handles = []
    for setting in series:
        epochs = zip(*(study.history(row["job"]) for row in setting.rows), strict=False)
        finite = itertools.takewhile(lambda lines: all(is_number(line.get(metric)) for line in lines), epochs)
        at_epochs = (Setting({}, list(map(dict.__or__, setting.rows, lines))) for lines in finite)
        means, low, high = np.reshape([mean_and_ends(one, metric) for one in at_epochs], (-1, 3)).T
        x = np.arange(1, len(means) + 1)
        handles += axes.plot(x, means, marker="o" if len(x) <= 30 else "", markersize=3)
        axes.fill_between(x, low, high, color=handles[-1].get_color(), alpha=0.15, linewidth=0)
    fit_axis(axes, "y", metric, [value for line in handles for value in np.asarray(line.get_ydata())])
    whole_ticks(axes)
    series_legend(figure, handles, series)
    return figure


def _gradient_norms(study: Study, series: Sequence[Setting]) -> Figure:
    figure, axes = chart("layer with weights, from input to output", "gradient norm")
    firsts = [[study.history(row["job"])[0]["grad_norm"] for row in setting.rows] for setting in series]
    means = [np.mean([list(norms.values()) for norms in seeds], 0) for seeds in firsts]
    handles = [axes.plot(values, marker="o")[0] for values in means]
    log_if_wide(axes, "y", np.concatenate(means).tolist())
    if all(list(seeds[0]) == list(firsts[0][0]) for seeds in firsts):
        named_ticks(axes, list(firsts[0][0]))
    else:
        whole_ticks(axes)
    series_legend(figure, handles, series)
    return figure
