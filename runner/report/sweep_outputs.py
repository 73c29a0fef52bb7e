"""The outputs of a sweep's jobs for one example, side by side."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from runner.record.estimates import Setting, grouped
from runner.record.record import Record
from runner.report.colour_layers import colour_levels
from runner.report.colours import Levels, Scale
from runner.report.example import Example, recover, saved_outputs
from runner.report.figures import Gallery
from runner.report.layer_views import Card, describe_planes, output_picture
from runner.report.maps import as_drawn, lines, mosaic, photo, planes_of, scale_of
from runner.report.study import Study
from runner.runtime.job_cache import JobCache

_MOST_JOBS = 24
_MOST_PLANES = 3
_TILE_INCHES, _MAP_INCHES = 2.7, 1.9  # Without a colour bar and with one: three jobs fit in a row.


@dataclass
class Outputs:
    example: str = ""
    cards: list[Card] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)


def side_by_side(gallery: Gallery, study: Study, choice: str) -> Outputs:
    """The first job of each setting, or each seed if nothing else varies. All share one scale."""
    keys = study.factors or study.keys
    chosen, outputs, cache = [group[0] for group in grouped(study.done, keys)], Outputs(), JobCache()
    if len(chosen) > _MOST_JOBS:
        outputs.notes[f"These are {_MOST_JOBS} of the {len(chosen):,} settings, evenly spread over the sweep."] = None
        chosen = [chosen[index * len(chosen) // _MOST_JOBS] for index in range(_MOST_JOBS)]
    maps, signals = [], []
    for row in chosen:
        folder, record = study.jobs[row["job"]]
        example = recover(folder, record, cache, choice)
        outputs.notes |= {example.note: None} if example.note else {}
        outputs.example = example.name
        if (y := _output(example, folder, record)) is None:
            continue
        name, values = f"output-{row['job']}", as_drawn(y)
        outputs.cards.append(card := Card(f"job {row['job']}", Setting({key: row[key] for key in keys}, []).name, []))
        if values.ndim == 1:
            card.pictures.append(output_picture(gallery, name, y, record["metrics"].get("classes", [])))
        elif values.ndim == 2:
            signals.append((card, name, describe_planes(y), lines(values, _TILE_INCHES)))
        else:
            maps.append((card, name, _Maps.of(y, example)))
    scale = Scale.covering([each.scale for *_, each in maps]) if maps else None
    for card, name, each in maps:
        card.pictures.append(gallery.add(each.figure(scale or each.scale), name, each.caption, "png"))
    heights = [end for *_, figure in signals for end in figure.axes[0].get_ylim()]
    for card, name, caption, figure in signals:
        figure.axes[0].set_ylim(min(heights), max(heights))
        card.pictures.append(gallery.add(figure, name, caption, "png"))
    return outputs


def _output(example: Example, folder: Path, record: Record) -> np.ndarray | None:
    if example.input is not None:
        return deque(example.outputs(), 1)[0][1]
    return None if (saved := saved_outputs(folder, record)) is None else np.asarray(saved[example.index])


@dataclass(frozen=True)
class _Maps:
    """An output, shrunk while it waits for the scale of all."""

    planes: list[np.ndarray]
    scale: Scale
    caption: str
    is_colour: bool
    levels: Levels | None

    @classmethod
    def of(cls, y: np.ndarray, example: Example) -> "_Maps":
        colours, last = colour_levels(example), example.nodes[-1].name if example.nodes else ""
        planes = planes_of(y, _MOST_PLANES, blend=colours.get(last) is not None)
        return cls(planes, scale_of(y), describe_planes(y, _MOST_PLANES), last in colours, colours.get(last))

    def figure(self, scale: Scale) -> Figure:
        if self.is_colour:
            return mosaic([photo(np.stack(self.planes, -1), self.levels or scale.levels)], largest=_TILE_INCHES)
        return mosaic(self.planes, scale, _MAP_INCHES, _MOST_PLANES)
