"""The ways to run a case. Each is a generator of variants, of which the fastest counts."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import FIXED, TRAINING, Case


class Variant(NamedTuple):
    """Inputs are laid out beforehand, and results converted afterwards, as suits the library. Neither is timed."""

    label: str
    call: Callable[[], Any]  # Waits for its result.
    read: Callable[[Any], np.ndarray]  # The result with its channels last, or the gradients by `in_key_order`.


@dataclass(frozen=True)
class Peer:
    title: str
    function: str  # module:name, imported in the peer's own process alone.
    can_run: Callable[[Case], bool] = lambda case: True
    worth_running: Callable[[Case], bool] = lambda case: True  # Unless the peer is asked for by name.

    @property
    def devices(self) -> tuple[str, ...]:
        return ("cpu", "gpu") if self.function.startswith(("convrunner:", "pytorch:")) else ("cpu",)

    def module(self) -> Any:
        return importlib.import_module(f"benchmarks.peers.{self.function.partition(':')[0]}")

    def load(self) -> Callable[[Case], Iterator[Variant]]:
        return getattr(self.module(), self.function.partition(":")[2])


def in_key_order(gradients: dict[str, Any]) -> np.ndarray:
    return np.concatenate([np.ravel(gradients[key]) for key in sorted(gradients)])


def _is_fixed(case: Case) -> bool:
    return case.group == FIXED


def _is_image_filter(case: Case) -> bool:
    return _is_fixed(case) and len(case.shape) == 4


def _is_inference(case: Case) -> bool:
    return case.group != TRAINING


def _is_light(case: Case) -> bool:
    """General convolutions take a CPU seconds over large fixed kernels, where OpenCV takes milliseconds."""
    return case.group != FIXED or case.flops < 7e8 or case.device != "cpu"


def _may_differ_from_ours(case: Case) -> bool:
    """On a GPU, both lowerings leave learned convolutions to cuDNN."""
    return _is_light(case) if case.device == "cpu" else _is_fixed(case) or case.title == "medium"


OURS, LIBRARY, PLAIN, TORCH = "ours", "python", "plain", "torch"
PEERS = {
    OURS: Peer("ours", "convrunner:tuned"),
    "opencv": Peer("OpenCV", "filters:with_opencv", lambda case: _is_fixed(case) and len(case.shape) <= 4),
    "onnxruntime": Peer(
        "ONNX Runtime", "onnx_runtime:session", lambda case: _is_inference(case) and case.dtype == "float32", _is_light
    ),
    TORCH: Peer("PyTorch", "pytorch:eager", worth_running=_is_light),
    "compile": Peer("torch.compile", "pytorch:compiled", worth_running=lambda case: case.notable),
    "scipy": Peer("SciPy", "filters:with_scipy", _is_fixed),
    "convolve2d": Peer("convolve2d", "filters:with_convolve2d", _is_image_filter, lambda case: case.notable),
    PLAIN: Peer("lowering: plain", "convrunner:plain", worth_running=_may_differ_from_ours),
    LIBRARY: Peer("runner.build", "convrunner:library", _is_inference, lambda case: case.notable),
}
