"""The drawing of a graph."""

import itertools
import random
import re
from xml.etree import ElementTree

import pytest
import yaml
from commands import ROOT

from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes
from runner.record.recording import layer_entries
from runner.report.figures import Gallery
from runner.report.graph_boxes import boxes_of
from runner.report.graph_figures import graph_figures

SVG = "{http://www.w3.org/2000/svg}"


def record_for(layers, shape, blocks=None):
    nodes = infer_shapes(expand(layers, blocks=blocks).links, shape)
    return {"layers": layer_entries(nodes, 1), "input": {"shape": [1, *shape]}}


def shipped(name, shape):
    text = (ROOT / f"configs/stack/{name}.yaml").read_text()
    stack = yaml.safe_load(text.replace("${vars.width}", "8").replace("${vars.outputs}", "2"))
    return record_for(stack["layers"], shape, stack.get("blocks"))


def drawn(picture):
    """Each box's title and rectangle, and each arrow as the titles of the boxes that it touches."""
    root, boxes, arrows = ElementTree.fromstring(picture.content), [], []
    for group in root.findall(f"{SVG}g"):
        x, y = map(float, re.findall(r"[\d.]+", group.get("transform")))
        width, height = (float(group[0].get(side)) for side in ("width", "height"))
        boxes.append((group[1].text, (x, y, x + width, y + height)))

    def touching(x, y, inset=-1):
        return [name for name, (a, b, c, d) in boxes if a + inset < x < c - inset and b + inset < y < d - inset]

    for path in root.findall(f"{SVG}path"):
        start, *moves = re.findall(r"([MHVv])([\d. ]+)", path.get("d"))
        points = [tuple(map(float, start[1].split()))]
        for move, number in moves:
            (x, y), to = points[-1], float(number)
            points.append({"H": (to, y), "V": (x, to), "v": (x, y + to)}[move])
        for (x0, y0), (x1, y1) in itertools.pairwise(points):
            assert not any(touching(x0 + (x1 - x0) * n / 50, y0 + (y1 - y0) * n / 50, 1) for n in range(50))
        arrows.append((*touching(*points[0]), *touching(*points[-1])))
    return boxes, arrows


def test_a_chain_is_not_drawn():
    assert graph_figures(Gallery(), shipped("lenet", (28, 28, 1))) == []


def test_the_skip_connections_of_a_unet():
    boxes = boxes_of(shipped("unet", (16, 16, 1))["layers"], "16x16x1")
    assert {box.block: box.sources for box in boxes if box.sources[1:]} == {
        "up2": ["up2.up", "down2.activation2"],
        "up1": ["up1.up", "down1.activation2"],
    }
    assert boxes[1].lines == [["conv 8 filters 3x3", "batchnorm", "relu"]] * 2


def test_resnet50_folds_its_repeats_and_fits_a_screen():
    pictures = graph_figures(Gallery(), shipped("resnet50", (224, 224, 3)))
    texts = [text for picture in pictures for text in ElementTree.fromstring(picture.content).itertext()]
    assert [text for text in texts if text.startswith("layer")] == [
        *("layer1.0", "layer1.1 to layer1.2, 2 times", "layer2.0", "layer2.1 to layer2.3, 3 times"),
        *("layer3.0", "layer3.1 to layer3.5, 5 times", "layer4.0", "layer4.1 to layer4.2, 2 times"),
    ]
    assert len(pictures) == 3 and max(picture.height for picture in pictures) < 800
    assert sum(len(drawn(picture)[1]) for picture in pictures) == 4 * 4 + 4 * 3 + 2


def test_a_block_that_is_read_from_afar_is_not_folded():
    block = {"type": "block", "name": "b", "repeat": 3, "layers": [{"type": "activation", "fn": "relu"}]}
    layers = record_for([block, {"type": "add", "from": ["b.0", "b"]}], (4, 4, 1))["layers"]
    assert boxes_of(layers, "")[-1].sources == ["b.0.activation1", "b.2.activation1"]
    assert "b.0" in [box.block for box in boxes_of(layers, "")]


@pytest.mark.parametrize("seed", range(12))
def test_every_connection_of_a_random_graph_has_its_arrow_and_none_crosses_a_box(seed):
    draw, names, layers = random.Random(seed), ["input"], []
    for index in range(draw.randint(3, 25)):
        sources = draw.sample(names[-6:], min(draw.choice([1, 1, 2, 3]), len(names)))
        kind = {"type": "add"} if sources[1:] else {"type": "conv", "filters": 1, "size": 1}
        layers.append(kind | {"name": f"n{index}", "from": sources})
        names.append(f"n{index}")
    unread = [name for name in names if not any(name in layer["from"] for layer in layers)]
    layers.append({"type": "add", "name": "end", "from": [*unread, names[-2]]})
    record = record_for(layers, (2, 2, 1))
    boxes = boxes_of(record["layers"], "")
    titles = {box.id: box.title for box in boxes}
    assert sum(len(line) for box in boxes for line in box.lines) == len(layers)
    assert all(box.sources == next(x["from"] for x in layers if x["name"] == box.title) for box in boxes[1:])
    arrows = [arrow for picture in graph_figures(Gallery(), record) for arrow in drawn(picture)[1]]
    arrows = {(titles[a[5:]] if a.startswith("from ") else a, b) for a, b in arrows}
    assert arrows == {(titles[source], box.title) for box in boxes for source in box.sources}
