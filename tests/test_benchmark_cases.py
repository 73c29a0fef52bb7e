"""The benchmark's cases and bookkeeping. Nothing is timed here."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from commands import environment
from fixed_helpers import activation, assert_close, channel_pool, conv, pool, reference

from benchmarks.case import FIXED, Case
from benchmarks.cases import all_cases, gpu_cases
from benchmarks.measure import Measured
from benchmarks.tables import summary
from benchmarks.worker import Prepared
from runner.graph.nodes import reference_outputs
from runner.layers.activation import FORMULAS


def test_every_case_fits_its_input_and_a_seed_repeats_the_draw():
    cases = all_cases(seed=0, drawn=20)
    assert all(case.flops > 0 for case in [*cases, *gpu_cases("highest")])
    names = [case.name for case in cases]
    assert names == [case.name for case in all_cases(0, 20)] != [case.name for case in all_cases(1, 20)]


def test_ratios_are_against_the_fastest_rival_and_wrong_outputs_are_named():
    values = {"ours": 1.0, "opencv": 1.0, "torch": 1.01, "python": np.nan}
    prepared = {peer: Prepared("", 0, np.array([value]), None, 0) for peer, value in values.items()}
    rounds = {"ours": [1, 2, 2], "opencv": [4, 6, 6], "torch": [50], "python": [1]}
    measured = Measured(all_cases(0, 0)[0], prepared, rounds)
    assert (measured.fastest_rival, measured.ratio("opencv"), measured.spread("opencv")) == ("opencv", 3, (3, 4))
    assert [fault.split()[0] for fault in measured.disagreeing()] == ["torch", "python"]


def test_the_summary_has_a_row_for_fixed_kernels_with_no_pool():
    def measured(layers, theirs):
        prepared = dict.fromkeys(("ours", "opencv"), Prepared("", 0, np.ones(1), None, 0))
        return Measured(Case(FIXED, "", layers, (1, 8, 8, 1)), prepared, {"ours": [1], "opencv": [theirs]})

    rows = summary([measured([conv("box")], 2), measured([conv("box"), pool()], 8)]).splitlines()[2:]
    assert [row.split(" | ")[:3] for row in rows] == [
        ["| Fixed kernels", "2", "**4.00**"],
        ["| Fixed kernels with no pool", "1", "**2.00**"],
    ]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        *(([conv("sobel_x"), activation(fn)], (1, 9, 10, 1)) for fn in FORMULAS),
        ([conv(np.arange(12), mode="same", boundary="edge")], (2, 40, 2)),
        ([conv("gaussian", size=3, mode="same", boundary="wrap", stride=2)], (1, 5, 6, 7, 1)),
    ],
)
def test_opencv_and_scipy_equal_the_reference(layers, shape):
    pytest.importorskip("cv2")
    from benchmarks.peers.filters import with_opencv, with_scipy

    case = Case(FIXED, "", layers, shape)
    for variant in [*with_scipy(case), *(with_opencv(case) if len(shape) < 5 else [])]:
        assert_close(variant.read(variant.call()), reference(layers, case.input()))


@pytest.mark.parametrize(
    "layers",
    [
        [
            conv([[1, 2], [3, -4]], mode="same", boundary="symmetric", stride=2),
            activation("elu"),
            pool("avg", ceil=True),
        ],
        [conv(["sobel_x", "sobel_y"], mode="full", boundary="wrap"), channel_pool("l2"), pool("l2", mode="same")],
        [
            {"type": "residual", "name": "a.0", "layers": [{"type": "conv", "filters": 2, "size": 3, "padding": 1}]},
            {"type": "batchnorm"},
            pool(size=3, stride=2, padding=1),
            {"type": "dense", "units": 3},
        ],
    ],
)
def test_the_pytorch_model_equals_the_reference(layers):
    pytest.importorskip("torch")
    from benchmarks.peers.pytorch import eager

    case = Case(FIXED, "", layers, (2, 9, 10, 2))
    *_, (_, wanted) = reference_outputs(case.nodes, case.weights(), case.input())
    for variant in eager(case):
        assert_close(variant.read(variant.call()), wanted)


def test_on_a_gpu_pytorch_moves_everything_there_and_is_waited_for(monkeypatch):
    """Its `meta` device stands in: it computes nothing, and refuses to mix with the CPU."""
    torch = pytest.importorskip("torch")
    from benchmarks.peers import pytorch

    waits = []
    monkeypatch.setitem(pytorch.DEVICES, "gpu", "meta")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: waits.append(torch.backends.cudnn.allow_tf32))
    cases = [
        replace(case, shape=(2, 32, 32, case.shape[-1])) for case in gpu_cases("highest") if "Net" not in case.title
    ]
    for case in cases:
        for variant in pytorch.eager(case):
            assert variant.call()[0].is_meta
    assert waits == [False] * 2 * len(cases)


def test_the_gpu_benchmark_never_times_a_cpu():
    command = [sys.executable, "-m", "benchmarks", "--device", "gpu"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(JAX_PLATFORMS="cpu"))
    assert (done.returncode, done.stdout) == (2, "") and "JAX finds no GPU" in done.stderr
