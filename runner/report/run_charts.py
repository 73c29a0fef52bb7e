"""Charts of one run: its timing, its training and its predictions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from runner.errors import dims
from runner.record.integrity import History
from runner.record.wording import is_number
from runner.report.colours import ink_on
from runner.report.figures import (
    COLOURS,
    DIGIT,
    FONT,
    MOST_VECTOR_DOTS,
    MUTED,
    WIDTH,
    Gallery,
    Picture,
    chart,
    fit_axis,
    legend,
    log_if_wide,
    named_ticks,
    whole_ticks,
)
from runner.report.text import label
from runner.tasks.base import LOSS, Metric
from runner.tasks.metrics import metrics_in

_MOST_EPOCH_LINES = 5


def timing_charts(gallery: Gallery, timing: Mapping[str, Any]) -> Iterator[Picture]:
    if samples := timing.get("samples_ms"):
        caption = f"The compiled stack on a batch of {dims(timing['batch_shape'])}; {len(samples):,} samples."
        yield gallery.add(_distribution(timing), "timing", caption)
    if backward := timing.get("backward"):
        yield gallery.add(_distribution(backward), "timing-backward", "A forward and a backward pass together.")
    if layers := timing.get("per_layer"):
        caption = "Each layer compiled alone, with its 95% interval. Fusion can make the whole less than their sum."
        yield gallery.add(_layer_times(layers), "timing-layers", caption)


def _distribution(timing: Mapping[str, Any]) -> Figure:
    samples, median = np.array(timing["samples_ms"]), timing["median_ms"]
    # A few stalls would squeeze all other calls into one bar.
    near = samples[samples <= median + 8 * max(np.quantile(samples, 0.9) - median, 0.02 * median)]
    figure, axes = chart("time of one call (ms)", "calls")
    if len(near) < len(samples):
        axes.set_title(f"{len(samples) - len(near)} more, up to {samples.max():.3g} ms →", loc="right")
    bins = int(np.clip(2 * len(near) ** 0.5, 5, 40))
    axes.hist(near, bins, range=(0.98 * near.min(), 1.02 * near.max()), rwidth=0.9, color=COLOURS[5])
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.locator_params(axis="x", nbins=5)
    marks: dict[str, Any] = {f"median {median:.4g} ms": axes.axvline(median, color=COLOURS[1])}
    if timing["ci95_ms"]:
        marks["its 95% interval"] = axes.axvspan(*timing["ci95_ms"], color=COLOURS[1], alpha=0.2, linewidth=0, zorder=0)
    legend(figure, list(marks.values()), list(marks))
    return figure


def _layer_times(layers: Sequence[Mapping[str, Any]]) -> Figure:
    figure, axes = chart("median time (ms)", "", max(0.7 + 0.2 * len(layers), 1.6))
    medians = np.array([layer["median_ms"] for layer in layers])
    ends = np.array([layer["ci95_ms"] or [layer["median_ms"]] * 2 for layer in layers])
    drawn = axes.barh(range(len(layers)), medians, 0.7, xerr=np.abs(ends.T - medians), ecolor=MUTED)
    axes.bar_label(drawn, fmt="{:.3g}", padding=3)
    axes.set_yticks(range(len(layers)), [label(layer["name"], 20) for layer in layers])
    axes.set(ylim=(len(layers) - 0.4, -0.6), xlim=(0, 1.3 * ends.max()))
    axes.grid(False)
    return figure


def curves_of(history: History) -> Iterator[tuple[Metric, dict[str, list[Any]]]]:
    """For the loss and then each metric, its value after each epoch on each split that has it."""
    for metric in dict.fromkeys([LOSS, *metrics_in(history[0])] if history else []):
        keys = {"training": metric.name, "validation": f"val_{metric.name}"}
        curves = {name: [line.get(key) for line in history] for name, key in keys.items()}
        if curves := {name: values for name, values in curves.items() if any(map(is_number, values))}:
            yield metric, curves


def training_charts(gallery: Gallery, history: History, steps: History, kept: int | None) -> Iterator[Picture]:
    for metric, curves in curves_of(history):
        caption = f"The {metric.label} after each epoch; {'higher' if metric.higher_is_better else 'lower'} is better."
        caption += " Training is scored during the epoch." * ("training" in curves)
        yield gallery.add(_curves([line["epoch"] for line in history], metric, curves, kept), metric.name, caption)
    if len(steps) > len(history):
        yield gallery.add(_step_losses(steps), "loss-by-step", "The training loss within the epochs.")
    if history:
        caption = "Gradient norm by depth, averaged over the epoch."
        caption += " A steep fall towards the input is a vanishing gradient."
        yield gallery.add(_gradient_norms(history), "gradient-norm", caption)


def _curves(epochs: Sequence[int], metric: Metric, curves: Mapping[str, Sequence[Any]], kept: int | None) -> Figure:
    figure, axes = chart("epoch", metric.title)
    marker = "o" if len(epochs) <= 30 else ""
    marks = {
        name: axes.plot(epochs, values, marker=marker, markersize=3, color=COLOURS[name == "validation"])[0]
        for name, values in curves.items()
    }
    if kept:
        marks[f"kept: epoch {kept}"] = axes.axvline(kept, color=MUTED, linestyle="--", linewidth=1, zorder=1)
    fit_axis(axes, "y", metric.name, [value for values in curves.values() for value in values if value is not None])
    whole_ticks(axes)
    legend(figure, list(marks.values()), list(marks))
    return figure


def _step_losses(steps: History) -> Figure:
    figure, axes = chart("step", f"training {LOSS.title}")
    losses = [line[LOSS.name] for line in steps]
    axes.plot([line["step"] for line in steps], losses, linewidth=1, marker="." if len(steps) <= 30 else "")
    log_if_wide(axes, "y", list(filter(is_number, losses)))
    whole_ticks(axes)
    return figure


def _gradient_norms(history: History) -> Figure:
    figure, axes = chart("layer, from input to output", "gradient norm")
    chosen = [history[index] for index in np.unique(np.linspace(0, len(history) - 1, _MOST_EPOCH_LINES).astype(int))]
    shades = colormaps["viridis"](np.linspace(0.85, 0.05, len(chosen)))
    norms = [list(line["grad_norm"].values()) for line in chosen]
    lines = [axes.plot(values, marker="o", color=shade)[0] for values, shade in zip(norms, shades, strict=True)]
    log_if_wide(axes, "y", [value for values in norms for value in values])
    named_ticks(axes, list(history[0]["grad_norm"]))
    legend(figure, lines, [str(line["epoch"]) for line in chosen], "epoch")
    return figure


def prediction_charts(gallery: Gallery, metrics: Mapping[str, Any]) -> Iterator[Picture]:
    if counts := metrics.get("confusion_matrix"):
        caption = "Confusion matrix of the test split. The shade is the share of the true class."
        yield gallery.add(_confusion(np.array(counts), metrics["classes"]), "confusion-matrix", caption)
    if ranked := [pair for pair in metrics.get("top_classes", []) if pair[1] is not None]:
        figure, axes = chart("probability", "", 1.7)
        axes.bar_label(axes.barh(range(len(ranked)), [chance for _, chance in ranked]), fmt="{:.1%}", padding=3)
        axes.set_yticks(range(len(ranked)), [label(str(name), 22) for name, _ in ranked])
        axes.set(ylim=(len(ranked) - 0.4, -0.6), xlim=(0, 1.25), xticks=[0, 0.5, 1])
        axes.grid(False)
        yield gallery.add(figure, "top-classes", "The likeliest classes of the first example.")


def _confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """With its counts if they fit, and else with a colour bar."""
    figure, axes = chart("predicted class", "true class", 3.5)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    letters = len(counts) * len(str(counts.max())) + min(max(map(len, classes)), 24)
    if letters * FONT * DIGIT <= WIDTH - 0.6:
        for row, column in np.argwhere(counts):
            ink = ink_on(image.cmap(shares[row, column]))
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink)
    else:
        figure.colorbar(image, format="{x:.0%}", aspect=30).ax.spines[:].set_visible(False)
    named_ticks(axes, classes)
    axes.set_yticks(axes.get_xticks(), [text.get_text() for text in axes.get_xticklabels()])
    axes.grid(False)
    return figure


def predicted_against_true(predicted: np.ndarray, true: np.ndarray, what: str) -> Figure:
    figure, axes = chart(f"true {what}", f"predicted {what}", 3.2)
    is_many = len(true) > MOST_VECTOR_DOTS
    axes.plot(
        true, predicted, "o", markersize=3.5, alpha=0.4 if is_many else 0.8, markeredgewidth=0, rasterized=is_many
    )
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, color=MUTED, linewidth=1, zorder=1)
    axes.grid(True)
    return figure
