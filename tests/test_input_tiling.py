"""Tiles must give what the whole image gives. The stacks here run on the NumPy reference, so nothing is compiled."""

import numpy as np
import pytest

from runner.errors import ShapeError
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes, initial_weights, reference_outputs
from runner.graph.tiling import plan_tilings

SOBEL = {"type": "conv", "kernel": "sobel_x", "mode": "same"}


def graphs_of(layers, sizes):
    links = expand(layers).links
    return {(*size, 1): infer_shapes(links, (*size, 1)) for size in sizes}


def random_layer(rng):
    def pair(most):
        return rng.integers(1, most + 1, 2).tolist()

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    kind = pick("conv", "conv", "pool", "residual", "pad", "branches")
    if kind == "pad":
        return {"type": kind, "padding": rng.integers(-3, 4, (2, 2)).tolist(), "boundary": pick("zero", "reflect")}
    if kind == "branches":
        cropped = {"type": "pad", "name": "cropped", "padding": [[-2, 0], -1]}
        filtered = {"type": "conv", "from": "input", "filters": 1, "size": 3}
        merged = {"type": pick("concat", "multiply"), "from": ["cropped", "conv1"]}
        return {"type": "block", "name": f"b{rng.integers(10**9)}", "layers": [cropped, filtered, merged]}
    if kind == "residual":
        return {"type": kind, "layers": [{"type": "conv", "groups": "depthwise", "size": pair(4), "mode": "same"}]}
    window = {"type": kind, "size": pair(4), "stride": pick(1, 1, pair(3)), "dilation": pick(1, 1, pair(2))}
    if kind == "pool":
        return window | {"kind": pick("max", "avg", "l2"), "mode": pick("valid", "same"), "ceil": pick(True, False)}
    border = {"padding": pick(0, 0, [pair(6), pair(6)]), "boundary": pick("zero", "reflect", "symmetric", "edge")}
    return window | border | {"filters": 1, "mode": pick("valid", "same", "full"), "flip": pick(True, False)}


def assert_tiles_match_the_whole(layers, nodes, tiling, x):
    weights = initial_weights(nodes, 0)
    whole = {node.name: y for node, y in reference_outputs(nodes, weights, x)}
    pieced = {name: np.full_like(y, np.nan) for name, y in whole.items()}
    for rows, columns in tiling.cuts(x.shape[1:]):
        tile = x[:, rows.source, columns.source]
        for node, y in reference_outputs(infer_shapes(nodes, tile.shape[1:]), weights, tile):
            name = node.name
            pieced[name][:, rows.target[name], columns.target[name]] = y[:, rows.kept[name], columns.kept[name]]
    for name, y in whole.items():
        np.testing.assert_allclose(pieced[name], y, atol=1e-9, err_msg=f"{name} of {layers}")


def test_random_stacks_give_the_same_on_tiles():
    tiled = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        layers = [random_layer(rng) for _ in range(rng.integers(1, 4))]
        try:
            graphs = graphs_of(layers, rng.integers(64, 128, (12, 2)).tolist())
        except ShapeError:
            continue
        for shape, tiling in list(plan_tilings(graphs).items())[:1]:
            assert_tiles_match_the_whole(layers, graphs[shape], tiling, rng.standard_normal((1, *shape)))
            tiled += 1
    assert tiled > 75


def test_photos_of_any_size_share_one_tile():
    graphs = graphs_of([SOBEL], np.random.default_rng(0).integers(256, 5000, (200, 2)).tolist())
    tilings = plan_tilings(graphs)
    assert tilings.keys() == graphs.keys()
    assert len(set(map(id, tilings.values()))) == 1


@pytest.mark.parametrize(
    "layer",
    [
        SOBEL | {"boundary": "wrap"},
        SOBEL | {"padding": 200},
        {"type": "global_pool"},
        {"type": "upsample", "scale": 2},
        {"type": "conv_transpose", "filters": 1, "size": 2},
        {"type": "groupnorm", "groups": 1},
        {"type": "pool", "output": 2},
        {"type": "reshape", "shape": [-1, 10, 1]},
    ],
)
def test_stacks_that_look_far_run_whole(layer):
    assert not plan_tilings(graphs_of([layer], [(300, 310), (320, 330)]))
