"""What a model made of its examples, in the form that suits its objective."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from runner.data.targets import IGNORE
from runner.phrases import some
from runner.report.attributions import Attributions
from runner.report.colours import levels_of
from runner.report.evaluation import Evaluation
from runner.report.example import Example, example_name
from runner.report.figures import Gallery, Picture
from runner.report.layer_views import Card
from runner.report.maps import photo
from runner.report.panels import cut, heat, painted, panels
from runner.report.run_charts import predicted_against_true

_MOST_MISTAKES, _MOST_COLUMNS, _MOST_LABELS = 6, 6, 3


@dataclass(frozen=True)
class Group:
    title: str
    lead: str
    cards: list[Card] = field(default_factory=list)
    charts: list[Picture] = field(default_factory=list)


def prediction_views(gallery: Gallery, example: Example, evaluation: Evaluation) -> list[Group]:
    task, count = evaluation.task, evaluation.job.input.count
    among = f" Only the first {evaluation.count:,} of {count:,} examples were looked at." * (evaluation.count < count)
    if task.kind in ("image", "mask"):
        return [_side_by_side(gallery, example, evaluation, among)]
    if task.has_classes:
        return list(_classifier(gallery, example, evaluation, among))
    return list(_numbers(gallery, evaluation, among))


def _numbers(gallery: Gallery, evaluation: Evaluation, among: str) -> Iterator[Group]:
    task = evaluation.task
    if pairs := [(task.predictions(y), wanted.reshape(len(y), -1)) for y, wanted in evaluation.batches()]:
        predicted, true = map(np.concatenate, zip(*pairs, strict=True))
        names = task.classes.of_outputs[:_MOST_COLUMNS]
        charts = []
        for column, name in enumerate(names):
            what = name if isinstance(name, str) else f"output {name}" if len(names) > 1 else "value"
            figure = predicted_against_true(predicted[:, column], true[:, column], what)
            charts.append(
                gallery.add(figure, f"predicted-{column}", "A dot for each example. Right ones lie on the line.")
            )
        first = f"The first {len(names)} of {true.shape[1]:,} outputs." * (len(names) < true.shape[1])
        yield Group("Predicted against true", first + among, charts=charts)


def _side_by_side(gallery: Gallery, example: Example, evaluation: Evaluation, among: str) -> Group:
    ranked, chosen = evaluation.by_loss, {example.index: ""}
    if ranked[1:]:
        chosen |= {ranked[len(ranked) // 2]: "the median loss", ranked[0]: "the highest loss"}
    cards = []
    for index, why in chosen.items():
        cards.append(Card(example_name(evaluation.job.input, index), why, list(_compared(gallery, evaluation, index))))
    lead = "Volumes are cut at their middle." * (len(evaluation.job.nodes[-1].output_shape) == 4)
    return Group("Input, output and target" if ranked else "Input and output", lead + among * bool(ranked), cards)


def _compared(gallery: Gallery, evaluation: Evaluation, index: int) -> Iterator[Picture]:
    task, indices, x = evaluation.task, np.array([index]), cut(evaluation.input(index))
    pictures = {"input": photo(x, evaluation.job.input.value_range or levels_of([x]))}
    outputs = evaluation.outputs(indices)
    found = task.predictions(outputs)[0].reshape(*outputs.shape[1:-1], -1)
    arrays = {"output": cut(found)}
    if task.is_scored:
        arrays["target"] = cut(evaluation.targets(indices)[0].reshape(found.shape))
    classes = {}
    if task.kind == "mask":
        pictures |= {title: painted(mask) for title, mask in arrays.items()}
        numbers = np.unique(list(arrays.values())).tolist()
        classes = {n: "ignored" if n == IGNORE else str(task.classes.of_outputs[n]) for n in numbers}
    else:
        levels = task.levels or levels_of(list(arrays.values()))
        pictures |= {title: photo(values, levels) for title, values in arrays.items()}
    yield gallery.add(panels(pictures, classes), f"result-{index}", "", "png")
    if not task.is_scored:
        return
    if task.kind == "mask":
        error = ((arrays["output"] != arrays["target"]) & (arrays["target"] != IGNORE)).astype(float)
        title = f"{error.sum():,.0f} wrong cells"
    else:
        error = np.abs(arrays["output"].astype(float) - arrays["target"]).max(-1, keepdims=True)
        title = f"error, up to {error.max():.2g}"
    yield gallery.add(panels({title: heat(error, error.max())}), f"error-{index}", "", "png")


def _classifier(gallery: Gallery, example: Example, evaluation: Evaluation, among: str) -> Iterator[Group]:
    job, task = evaluation.job, evaluation.task
    attributions = Attributions(job.nodes, example.weights, example.compute, task.squash)

    def card(index: int, name: str) -> Card:
        verdict, output, sign = _verdict(evaluation, index)
        x = evaluation.input(index)
        saliency, grad_cam = attributions.of(x, output, sign)
        focus = saliency if grad_cam is None else grad_cam
        depth = (np.unravel_index(np.argmax(focus), focus.shape)[0] + 0.5) / len(focus)
        pictures = {"input": photo(cut(x, depth), job.input.value_range or levels_of([x]))}
        pictures["saliency"] = heat(cut(saliency, depth), float(np.quantile(saliency, 0.995) or saliency.max()))
        if grad_cam is not None:
            pictures["Grad-CAM"] = heat(cut(grad_cam, depth), grad_cam.max(), pictures["input"])
        caption = f"slice {int(depth * len(x))}" * (x.ndim == 4)
        return Card(example_name(job.input, index), verdict, [gallery.add(panels(pictures), name, caption, "png")])

    lead = "For the likeliest class. Saliency is how steeply its score changes with each cell of the input."
    lead += f" Grad-CAM is where the maps of {attributions.layer} raise that score." * bool(attributions.layer)
    yield Group("What the model looks at", lead, [card(example.index, "saliency")])
    if evaluation.by_loss:
        is_wrong = evaluation.is_wrong()
        wrong = [index for index in evaluation.by_loss if is_wrong[index]]
        cards = [card(index, f"mistake-{rank}") for rank, index in enumerate(wrong[:_MOST_MISTAKES], start=1)]
        lead = f"{len(wrong):,} of {len(evaluation.by_loss):,} are wrong."
        lead += " These have the highest loss." * bool(wrong)
        yield Group("Worst mistakes", lead + among, cards)


def _verdict(evaluation: Evaluation, index: int) -> tuple[str, int, int]:
    """In words; and the output that stands for the likeliest class, with -1 if it stands for the other of two."""
    task, indices = evaluation.task, np.array([index])
    outputs, names = evaluation.outputs(indices), task.classes.of_outputs
    chances = task.probabilities(outputs)[0]
    top = int(np.argmax(chances))

    def called(numbers: np.ndarray) -> str:
        ranked = sorted(numbers.tolist(), key=lambda number: -chances[number])
        return some([f"{names[number]} ({chances[number]:.1%})" for number in ranked], _MOST_LABELS) or "none"

    def numbers(row: np.ndarray) -> np.ndarray:
        return np.flatnonzero(row > 0.5) if row.ndim else row[row != IGNORE]

    text = f"predicted {called(numbers(task.predictions(outputs)[0]))}"
    if task.is_scored and task.weights(targets := evaluation.targets(indices))[0]:
        text += f"; true {called(numbers(targets[0]))}"
    return (text, top, 1) if len(chances) == outputs.size else (text, 0, 1 if top else -1)
