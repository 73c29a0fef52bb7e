"""PyTorch in both memory formats, and under torch.compile."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.case import FIXED, TRAINING, Case
from benchmarks.peers import Variant, in_key_order
from benchmarks.torch_model import TorchStack
from runner.machine import usable_cores

torch.set_num_threads(usable_cores())
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # It has none for signals.


def eager(case: Case) -> Iterator[Variant]:
    if layout := _CHANNELS_LAST.get(len(case.shape)):
        yield _variant(case, "channels-last", layout, lambda model: model)
    if case.group == FIXED or case.shape[0] == 1 or case.dtype == "float64" or len(case.shape) != 4:
        yield _variant(case, "channels-first", torch.contiguous_format, lambda model: model)


def compiled(case: Case) -> Iterator[Variant]:
    torch.compiler.reset()
    # Freezing folds the weights into the program. It reads this setting when the first call compiles.
    from torch._inductor import config

    config.freezing = case.group != TRAINING
    yield _variant(case, "channels-last", torch.channels_last, lambda model: torch.compile(model, dynamic=False))


def _variant(case: Case, label: str, layout: torch.memory_format, prepare: Callable[[Any], Any]) -> Variant:
    model = TorchStack(case.nodes, case.weights()).to(getattr(torch, case.dtype), memory_format=layout)
    model.train(case.group == TRAINING)
    x = torch.from_numpy(case.input()).movedim(-1, 1).contiguous(memory_format=layout)
    function = prepare(model)
    if case.group != TRAINING:
        return Variant(label, torch.inference_mode()(lambda: function(x)), lambda y: np.moveaxis(y.numpy(), 1, -1))
    labels, parameters = torch.from_numpy(case.labels()), dict(model.named_parameters())

    def step() -> Any:
        return torch.autograd.grad(torch.nn.functional.cross_entropy(function(x), labels), list(parameters.values()))

    return Variant(
        label, step, lambda found: in_key_order({key: g.numpy() for key, g in zip(parameters, found, strict=True)})
    )
