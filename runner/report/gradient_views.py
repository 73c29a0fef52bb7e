"""The gradients that a run saved, for one example."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from runner.graph.wiring import INPUT
from runner.job.gradients import GRADIENTS, file_stems
from runner.report.backpropagation import backpropagation
from runner.report.colour_layers import colour_levels
from runner.report.equations import Equation
from runner.report.example import Example
from runner.report.figures import Gallery
from runner.report.layer_views import Card, colour_picture, output_picture
from runner.report.maps import as_drawn

_MOST_MAPS = 12


@dataclass
class GradientViews:
    steps: list[Equation] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def gradient_views(gallery: Gallery, folder: Path, example: Example) -> GradientViews:
    views, job = GradientViews(), example.job
    if job and example.input is not None and example.input.shape in job.graphs:
        views.steps = backpropagation(job, example.weights, example.compute, example.index, example.input)
    stems = list(file_stems(example.nodes)[0].items())
    if len(stems) > _MOST_MAPS:
        views.notes.append(f"These are {_MOST_MAPS} of the {len(stems):,} saved gradients, evenly spread by depth.")
        stems = [stems[index] for index in np.linspace(0, len(stems) - 1, _MOST_MAPS).round().astype(int)]
    missing, colours = [], colour_levels(example)
    for name, stem in reversed(stems):
        if (values := _saved(folder / GRADIENTS, stem, example)) is None:
            missing.append(stem)
        else:
            draw = colour_picture if name in colours and as_drawn(values).ndim == 3 else output_picture
            picture = draw(gallery, f"gradient-of-{stem}", values)
            views.cards.append(Card("input" if name == INPUT else name, f"{GRADIENTS}/{stem}", [picture]))
    views.notes += [f"Missing or damaged in {GRADIENTS}/: {', '.join(missing)}."] * bool(missing)
    return views


def _saved(folder: Path, stem: str, example: Example) -> np.ndarray | None:
    """Inputs of different sizes have a file each."""
    path, index = folder / f"{stem}.npy", example.index
    if example.job and len(example.job.graphs) > 1:
        path, index = folder / stem / f"{example.name}.npy", 0
    try:
        return np.asarray(np.load(path, mmap_mode="r")[index])
    except (OSError, ValueError, EOFError, IndexError):
        return None
