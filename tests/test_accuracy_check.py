"""The comparison behind check, rerun and compare: no alarm on honest rounding, and no miss of a planted fault."""

import numpy as np
import pytest
import yaml
from commands import QUICK, ROOT

import runner
from runner.job.verdict import output_verdict
from runner.record.difference import excess, rounding_of
from runner.record.rounding import reference_with_allowance
from runner.runtime.job_cache import JobCache

DTYPES = ["float64", "float32", "float16", "bfloat16"]
SOBEL = {"type": "conv", "kernel": "sobel_x"}
RESNET = yaml.safe_load((ROOT / "configs/stack/resnet18.yaml").read_text())


def conv(filters, size=3):
    return {"type": "conv", "filters": filters, "size": size, "mode": "same"}


def act(fn):
    return {"type": "activation", "fn": fn}


def awkward(rng, channels=3, side=24):
    """Noise; a flat image with one patch; mostly zeros; and a no-data half."""
    x = rng.standard_normal((4, side, side, channels))
    x[1, 6:] = 0.7
    x[2] *= rng.random(x[2].shape) < 0.1
    x[3, :, : side // 2] = -99.9
    return x.astype(np.float32)


def worst_excess(layers, x, dtype):
    stack = runner.build(layers, x.shape, dtype=dtype, blocks=RESNET["blocks"])
    x = x.astype(np.float64) if dtype == "float64" else x
    rounding = rounding_of(dtype, "highest", "cpu")
    expected, allowance = reference_with_allowance(stack.nodes, {**stack.params, **stack.state}, x, rounding)
    return excess(np.asarray(stack(x), np.float64), expected, allowance).max()


@pytest.mark.parametrize("seed", range(12))
def test_honest_rounding_passes_in_random_stacks(seed):
    rng = np.random.default_rng(seed)
    choices = [
        *(conv(8), conv(4, 5), {"type": "residual", "layers": [{"type": "conv", "kernel": "box", "mode": "same"}]}),
        *({"type": "conv", "kernel": name, "mode": "same"} for name in ("sobel_x", "laplacian", "gaussian")),
        *map(act, ("relu", "tanh", "sigmoid", "gelu", "softplus", "abs", "elu")),
        *({"type": "pool", "kind": kind, "stride": 1} for kind in ("max", "avg", "l2")),
        *({"type": "batchnorm"}, {"type": "softmax"}),
    ]
    layers = [choices[index] for index in rng.integers(len(choices), size=5)]
    layers += [{"type": "dense", "units": 5}] * (seed % 3 == 0)
    assert worst_excess(layers, awkward(rng), DTYPES[seed % 4]) <= 1, layers


@pytest.mark.parametrize("dtype", DTYPES)
def test_honest_rounding_passes_through_graphs_and_norms(dtype):
    layers = [
        conv(8) | {"name": "skip"},
        *({"type": "groupnorm", "groups": 2}, {"type": "pool"}, act("hardswish")),
        {"type": "conv_transpose", "filters": 8, "size": 2, "stride": 2, "name": "up"},
        *({"type": "multiply", "from": ["skip", "up"], "name": "gated"}, {"type": "concat", "from": ["gated", "up"]}),
        *({"type": "upsample", "scale": 2, "kind": "linear"}, {"type": "layernorm"}),
    ]
    x = awkward(np.random.default_rng(0)) / 10
    assert worst_excess(layers, x, dtype) <= 1


@pytest.mark.parametrize(
    ("layers", "dtype"),
    [
        ([conv(16, 5), act("tanh")] * 6, "float32"),
        ([conv(8), act("relu")] * 20, "bfloat16"),
        ([SOBEL, act("relu"), {"type": "conv", "kernel": "box", "size": 9}], "float32"),
        (RESNET["layers"], "float32"),
    ],
    ids=["tanh", "deep", "cancelling", "resnet18"],
)
def test_honest_rounding_passes_in_deep_and_cancelling_stacks(layers, dtype):
    assert worst_excess(layers, awkward(np.random.default_rng(0)), dtype) <= 1


def beside_something_loud(kind):
    x = np.random.default_rng(0).standard_normal((3, 20, 20, 2)).astype(np.float32)
    loud = {"outlier": np.s_[0, 9, 9, 0], "region": np.s_[:, :, :15], "channel": np.s_[..., 0], "example": np.s_[:2]}
    x[loud[kind]] = 1e20 if kind == "region" else abs(x[loud[kind]]) * 1e7
    return x


def verdict(run, baseline):
    return output_verdict((run.dir, run.record), (baseline.dir, baseline.record), JobCache()).word


@pytest.mark.parametrize("kind", ["outlier", "region", "channel", "example"])
def test_nothing_loud_hides_a_fault_in_the_quiet_cells(kind):
    config = {"input": {"source": beside_something_loud(kind)}, "layers": [SOBEL, act("relu")], "check": True}
    honest = runner.run(config, QUICK)
    assert verdict(runner.run(config, [*QUICK, "dtype=float64"]), honest) == "close"
    config["layers"] = [*config["layers"], {"type": "faulty_layers.Dimmed", "share": 0.01, "below": 20}]
    with pytest.raises(runner.RunError, match="check failed"):
        runner.run(config, QUICK)
    assert verdict(runner.run(config, [*QUICK, "check=false"]), honest) == "differs"


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_fault_in_any_cell_is_found_after_many_layers(dtype):
    rng = np.random.default_rng(0)
    x = awkward(rng)
    stack = runner.build([conv(8), act("relu")] * 4 + [conv(4)], x.shape)
    expected, allowance = reference_with_allowance(stack.nodes, stack.params, x, rounding_of(dtype, "highest", "cpu"))
    fault = {"float32": 0.005, "float16": 0.1, "bfloat16": 0.5}[dtype] * expected[0].std()
    assert (excess(expected + fault, expected, allowance)[0] > 1).all()


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_outputs_that_are_rounding_alone_are_close(dtype):
    config = {"input": {"source": np.full((16, 16), 0.7)}, "layers": [{"type": "conv", "kernel": [[0.1, 0.2, -0.3]]}]}
    assert verdict(runner.run(config, [*QUICK, f"dtype={dtype}"]), runner.run(config, QUICK)) in ("close", "identical")


def test_a_gap_that_only_the_input_could_explain_is_not_judged_without_it():
    config = {"input": {"source": beside_something_loud("outlier")}, "layers": [act("relu")]}
    baseline, run = runner.run(config, QUICK), runner.run(config, [*QUICK, "set.activation.fn=abs"])
    for path in baseline.dir.parents[1].rglob("*.npy"):
        if path.name != "output.npy":
            path.unlink()
    assert verdict(run, baseline) == "cannot tell"
