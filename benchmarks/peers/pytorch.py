"""PyTorch in both memory formats, and under torch.compile."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.case import FIXED, TRAINING, Case
from benchmarks.peers import Variant, in_key_order
from benchmarks.torch_model import TorchStack
from runner.machine import usable_cores

torch.set_num_threads(usable_cores())
torch.backends.cudnn.benchmark = True  # It tries each of cuDNN's algorithms, as XLA does.
DEVICES = {"cpu": "cpu", "gpu": "cuda"}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # It has none for signals.


def eager(case: Case) -> Iterator[Variant]:
    if layout := _CHANNELS_LAST.get(len(case.shape)):
        yield _variant(case, "channels-last", layout, lambda model: model)
    is_batch_of_images = case.group != FIXED and case.shape[0] > 1 and len(case.shape) == 4
    if not (is_batch_of_images and (case.device, case.dtype) == ("cpu", "float32")):
        yield _variant(case, "channels-first", torch.contiguous_format, lambda model: model)


def compiled(case: Case) -> Iterator[Variant]:
    torch.compiler.reset()
    # Freezing folds the weights into the program. It reads this setting when the first call compiles.
    from torch._inductor import config

    config.freezing = case.group != TRAINING
    mode = "default" if case.device == "cpu" else "reduce-overhead"  # CUDA graphs, which XLA uses too.
    prepare = partial(torch.compile, dynamic=False, mode=mode)
    yield _variant(case, "channels-last", torch.channels_last, prepare)


def gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def _variant(case: Case, label: str, layout: torch.memory_format, prepare: Callable[[Any], Any]) -> Variant:
    device = DEVICES[case.device]
    # Left to itself, PyTorch convolves in TF32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case.precision == "fast"
    model = TorchStack(case.nodes, case.weights()).to(device, getattr(torch, case.dtype), memory_format=layout)
    model.train(case.group == TRAINING)
    x = torch.from_numpy(case.input()).movedim(-1, 1).contiguous(memory_format=layout).to(device)
    function = prepare(model)
    if case.group != TRAINING:
        forward = _waited_for(torch.inference_mode()(lambda: function(x)), case)
        return Variant(label, forward, lambda y: np.moveaxis(y.cpu().numpy(), 1, -1))
    labels, parameters = torch.from_numpy(case.labels()).to(device), dict(model.named_parameters())

    def step() -> Any:
        return torch.autograd.grad(torch.nn.functional.cross_entropy(function(x), labels), list(parameters.values()))

    def read(gradients: Any) -> np.ndarray:
        return in_key_order({key: value.cpu().numpy() for key, value in zip(parameters, gradients, strict=True)})

    return Variant(label, _waited_for(step, case), read)


def _waited_for(call: Callable[[], Any], case: Case) -> Callable[[], Any]:
    """On a GPU, a call returns as soon as its work is queued."""

    def waiting() -> Any:
        torch.compiler.cudagraph_mark_step_begin()  # The last call's results may now be overwritten.
        result = call()
        torch.cuda.synchronize()
        return result

    return call if case.device == "cpu" else waiting
