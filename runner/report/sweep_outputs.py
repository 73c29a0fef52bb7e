"""The outputs of a sweep's jobs for one example, side by side."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.record.estimates import grouped
from runner.record.results import Row
from runner.record.sweep_folder import SweepFolder
from runner.report.colours import Scale
from runner.report.example import recover, saved_outputs
from runner.report.figures import Gallery
from runner.report.groups import having
from runner.report.layer_views import Card, describe_planes, output_picture
from runner.report.maps import lines, mosaic, planes_of
from runner.report.text import settings_text
from runner.runtime.job_cache import JobCache

_MOST_JOBS = 24
_MOST_PLANES = 3
_SIGNAL_INCHES = (3.4, 1.6)
_INCHES = {1: 2.5, 2: 2.2, 3: 1.45}  # Of a tile, by their number: three or two jobs fit in a row.


@dataclass
class Outputs:
    example: str = ""
    cards: list[Card] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)


def side_by_side(
    gallery: Gallery, sweep: SweepFolder, rows: Sequence[Row], keys: Sequence[str], choice: str
) -> Outputs:
    """The first job of each combination of `keys`. All share one scale."""
    chosen, outputs, cache = [group[0] for group in grouped(having(rows), keys)], Outputs(), JobCache()
    if len(chosen) > _MOST_JOBS:
        outputs.notes[f"These are {_MOST_JOBS} of the {len(chosen):,} settings, evenly spread over the sweep."] = None
        chosen = [chosen[index * len(chosen) // _MOST_JOBS] for index in range(_MOST_JOBS)]
    maps, signals = [], []
    for row in chosen:
        folder, record = sweep.job(row["job"])
        example = recover(folder, record, cache, choice)
        outputs.notes |= {example.note: None} if example.note else {}
        outputs.example = example.name
        if example.input is not None:
            y = deque(example.outputs(), 1)[0][1]
        elif (saved := saved_outputs(folder, record)) is not None:
            y = saved[example.index]
        else:
            continue
        card, name = (
            Card(f"job {row['job']}", settings_text({key: row[key] for key in keys}), []),
            f"output-{row['job']}",
        )
        outputs.cards.append(card)
        if y.ndim == 1:
            card.pictures.append(output_picture(gallery, name, y, record["metrics"].get("classes", [])))
        elif y.ndim == 2:
            signals.append((card, name, describe_planes(y), lines(y, _SIGNAL_INCHES)))
        else:
            maps.append((card, name, describe_planes(y, _MOST_PLANES), planes_of(y, _MOST_PLANES)))
    scale = Scale.of([plane for *_, planes in maps for plane in planes]) if maps else None
    for card, name, caption, planes in maps:
        card.pictures.append(gallery.add(mosaic(planes, scale, _INCHES[len(planes)]), name, caption, "png"))
    heights = [end for *_, figure in signals for end in figure.axes[0].get_ylim()]
    for card, name, caption, figure in signals:
        figure.axes[0].set_ylim(min(heights), max(heights))
        card.pictures.append(gallery.add(figure, name, caption, "png"))
    return outputs
