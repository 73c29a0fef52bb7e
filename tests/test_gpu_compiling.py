"""Programs for H100 GPUs and for TPUs, compiled or lowered but never run. docs/devices.md says how to run these."""

import re
from importlib.util import find_spec

import jax
import numpy as np
import pytest
from deviceless import inference, job_of, program, stack_on_gpus, training_step

from runner.config.composition import Library
from runner.job.device_memory import inference_need, training_need
from runner.layers.activation import FORMULAS
from runner.layers.registry import BUILT_IN
from runner.runtime import sharding
from runner.runtime.devices import Memory
from runner.training import device_batches
from runner.training.batches import TrainBatches

pytestmark = pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason="JAX's CUDA 13 plugin is not installed")

STACKS = sorted(Library().options("stack"))
DTYPES = ["float32", "bfloat16"]


def shipped(stack, dtype, batch):
    if stack == "unet":
        source = ["+experiment=segment", "input.resize=128"]
    elif "net" in stack.removeprefix("lenet"):
        source = ["+experiment=lenet", f"stack={stack}", "input.resize=224", "input.std=[1,1,1]"]
    else:
        source = ["+experiment=lenet", f"stack={stack}"]
    return job_of(*source, f"dtype={dtype}", "input.batch_size=64", f"train.batch_size={batch}")


def assert_sound(found, *, scatters=0):
    """No host callback, kernel for a CPU or loop, and no call but to NVIDIA's libraries."""
    assert all(call.startswith(("__cudnn$", "__cublas$")) for call in found.calls), found.calls
    assert found.count("while") == 0 and "stablehlo.while" not in found.for_tpu
    assert found.count("scatter") + found.count("select-and-scatter") <= scatters
    assert set(re.findall(r"custom_call @([\w.]+)", found.for_tpu)) <= {"Sharding"}


def convolutions(job):
    return sum(node.type.startswith("conv") and node.params > 0 for node in job.nodes)


def cudnn_calls(found):
    """JAX 0.12 makes a fusion for cuDNN of each 16-bit convolution, where earlier releases call it."""
    return sum(call.startswith("__cudnn$conv") for call in found.calls) + found.text.count("convolution_kind=")


def assert_estimated(found, estimate):
    assert 1 / 1.5 < found.memory / estimate < 1.5, (found.memory, estimate)


@pytest.fixture
def on_every_gpu(monkeypatch):
    """Even a stack that would not repay a second one."""
    monkeypatch.setattr(sharding, "devices_that_repay", lambda nodes, batch: batch)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stack", STACKS)
def test_inference_of_a_shipped_stack(stack, dtype):
    found = inference(job := shipped(stack, dtype, 64))
    assert_sound(found)
    assert cudnn_calls(found) == convolutions(job)
    assert_estimated(found, inference_need(job).of(64))


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stack", STACKS)
def test_training_of_a_shipped_stack(stack, dtype, gpus, on_every_gpu):
    found = training_step(job := shipped(stack, dtype, 64 * gpus), gpus)
    assert_sound(found)
    # Each has a forward pass and two gradients, but the first needs none for its input.
    assert cudnn_calls(found) == 3 * convolutions(job) - 1
    assert (found.count("all-reduce") > 0) == (gpus > 1)
    assert_estimated(found, training_need(job).of(job.train_batch // gpus))


def layer(name, /, **settings):
    return {"type": name, **settings}


def conv(**settings):
    return layer("conv", size=3, mode="same") | settings


KINDS = ("max", "avg", "l2")
FIRST = conv(filters=8, name="first")  # So that every later layer is differentiated.
HEAD = [layer("flatten"), layer("dense", units=10)]
EVERY_LAYER = {
    "convolutions": [
        *(conv(filters=8, boundary=boundary) for boundary in ("symmetric", "reflect", "wrap", "edge")),
        conv(groups="depthwise", dilation=2),
        conv(filters=8, groups=2, stride=2),
        layer("conv", kernel="gaussian", size=5, mode="same"),
        layer("conv", kernel=["sobel_x", "sobel_y"], mode="full", boundary="constant", fill=1),
        layer("conv_transpose", filters=8, size=3, stride=2),
        layer("pad", padding=[[2, -1]], boundary="reflect"),
    ],
    "pointwise": [
        *(layer("activation", fn=fn, min=-1, max=1) for fn in FORMULAS),
        *map(layer, ["prelu", "softmax", "log_softmax", "batchnorm", "layernorm", "grn", "scale", "dropout"]),
        layer("power", exponent=2),
        layer("groupnorm", groups=2),
        layer("lrn", size=3),
    ],
    "pools": [
        *(layer("pool", kind=kind, size=3, stride=1, mode="same") for kind in KINDS),
        layer("pool", size=2, stride=1, dilation=2),
        *(layer("pool", kind=kind, output=size) for kind, size in zip(KINDS, (4, 2, 2), strict=True)),
        layer("upsample", scale=2),
        layer("upsample", scale=2, kind="linear"),
        conv(filters=520),
        layer("channel_pool", size=65),
        *(layer("channel_pool", kind=kind, size=2) for kind in KINDS),
        *(layer("global_pool", kind=kind, name=kind, **{"from": "channel_pool4"}) for kind in KINDS),
        layer("concat", **{"from": list(KINDS)}),
    ],
    "wiring": [
        layer("residual", layers=[conv(filters=8)]),
        layer("channel_shuffle", groups=2),
        layer("block", name="inner", layers=[layer("scale")]),
        layer("multiply", **{"from": ["inner", "first"]}),
        layer("add", **{"from": ["multiply1", "first"]}),
        layer("pixel_unshuffle"),
        layer("channel_slice", start=1, step=2),
        layer("pixel_shuffle", scale=2),
        layer("reshape", shape=[-1, 2, 4]),
    ],
    # These read their cells at uneven places, so each has a scatter in its gradient, for each axis at most.
    "uneven": [
        layer("upsample", size=13),
        layer("upsample", size=21, kind="linear", align_corners=True),
        layer("pool", size=9, stride=1),
        layer("pool", output=5),
    ],
}


def job_with(layers, *overrides, size=(6, 6)):
    x = np.zeros((64, *size, 1), np.float32)
    np.savez("data.npz", x_train=x, y_train=np.arange(64) % 10, x_test=x, y_test=np.arange(64) % 10)
    source = {"source": "data.npz", "layout": {1: "nwc", 2: "nhwc", 3: "ndhwc"}[len(size)]}
    config = {"input": source, "layers": [FIRST, *layers, *HEAD], "train": {"epochs": 1, "validation": 0}}
    return job_of(*overrides, config=config)


def test_no_type_of_layer_is_left_out():
    assert {one["type"] for layers in (*EVERY_LAYER.values(), HEAD) for one in layers} == set(BUILT_IN)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", EVERY_LAYER)
def test_every_type_of_layer(family, dtype, on_every_gpu):
    job = job_with(EVERY_LAYER[family], f"dtype={dtype}")
    assert_sound(found := inference(job))
    assert cudnn_calls(found) >= convolutions(job)
    for gpus in (1, 8):
        assert_sound(training_step(job, gpus), scatters=9 if family == "uneven" else 0)


@pytest.mark.parametrize("size", [(32,), (6, 6, 6)])
def test_signals_and_volumes(size):
    layers = [layer("batchnorm"), layer("pool"), layer("conv_transpose", filters=8, size=2, stride=2)]
    assert_sound(found := training_step(job_with(layers, size=size), 1))
    assert cudnn_calls(found) == 5


def test_only_a_deterministic_job_gives_up_tuning_and_it_gains_no_loop(monkeypatch):
    options, jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **given: options.append(given.get("compiler_options")) or jit(f, **given))
    inference(job_with([]))
    assert not any(options)
    assert_sound(training_step(job_with(EVERY_LAYER["pools"], "deterministic=true"), 1))
    assert {"xla_gpu_exclude_nondeterministic_ops": True} in options


@pytest.mark.parametrize("precision", ["highest", "fast"])
def test_every_product_in_a_muon_step_has_the_declared_precision(precision):
    found = training_step(job_with([], "train.optimizer=muon", f"precision={precision}"), 1)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", found.for_tpu)
    assert len(products) > 6 and {"HIGHEST" in line for line in products} == {precision == "highest"}


@pytest.mark.parametrize("gpus", [1, 8])
def test_a_batch_is_gathered_and_augmented_on_the_gpus(gpus, on_every_gpu, monkeypatch):
    job = job_of("+experiment=segment", "train.augment=[flip,shift,crop]", "input.noise=0.1", "input.limit=32")
    batches = TrainBatches(job.input.training_splits(job.experiment.train)[0], job.experiment.train, 0, "float32")
    monkeypatch.setattr(device_batches, "device_memory", lambda devices: Memory(10**10, 10**10))

    def compile_it():
        on_device = device_batches.DeviceBatches(batches, batches.read, stack_on_gpus(job, gpus), 0, lambda *_: None)
        return on_device.compile_for(on_device.resident, next(batches.plans(0)))

    assert_sound(found := program(compile_it))
    assert found.count("all-gather") + found.count("all-reduce") == 0
