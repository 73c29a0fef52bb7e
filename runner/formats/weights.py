"""Loading weights under PyTorch's names and axis order, and saving them so."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.atomic import write_atomic
from runner.errors import ConfigError, ShapeError
from runner.extras import import_extra
from runner.graph.nodes import Node, declared_weights

HUB = "hf:"
WEIGHTS = "weights.safetensors"  # In a run folder.


def locate_weights(source: str) -> Path:
    """The file that `weights` names: itself, a run folder's, or a download from the Hugging Face hub."""
    if source.startswith(HUB):
        return _download(source)
    path = Path(source)
    if path.is_dir() and not (path / WEIGHTS).is_file():
        raise ConfigError(f"weights: {path} has no {WEIGHTS}; a training run writes it when it ends")
    if not path.exists():
        raise ConfigError(f"weights: {path} does not exist")
    return path / WEIGHTS if path.is_dir() else path


def _download(source: str) -> Path:
    huggingface_hub = import_extra("huggingface_hub", "hub", f"weights: {source}")
    repository, _, revision = source.removeprefix(HUB).partition("@")
    huggingface_hub.logging.set_verbosity_error()
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=revision or None))
    except Exception as error:  # The hub's errors share no base class across its versions.
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(f"weights: cannot get model.safetensors of {source}: {reason}") from None


def read_weights(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npz":
        from runner.data.arrays import read_npz

        return dict(read_npz(path))
    if path.suffix.lower() in (".pt", ".pth", ".bin", ".pkl", ".ckpt"):
        raise ConfigError(
            f"weights: {path} is a pickle, which can run code, so it is not opened; "
            "save it with safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        )
    import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
    import safetensors.numpy

    try:
        return dict(safetensors.numpy.load_file(path))
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise ConfigError(f"weights: {path} is not a whole safetensors file: {error}") from None


def fitting_weights(found: Mapping[str, np.ndarray], nodes: Sequence[Node], *, strict: bool) -> dict[str, np.ndarray]:
    """The tensors of `found` that the stack can use. With `strict`, they must be all of both."""
    wanted = declared_weights(nodes)
    fitting = {key: found[key] for key, weight in wanted.items() if key in found and found[key].shape == weight.shape}
    unused = [key for key in found if key not in wanted]
    missing = [key for key, weight in wanted.items() if key not in found and not weight.optional]
    misshapen = [key for key in wanted if key in found and key not in fitting]
    problems = [
        f"{key} is {list(found[key].shape)} in the file, but the layer needs {list(wanted[key].shape)}"
        for key in misshapen[:3]
    ]
    if missing:
        problems.append(f"the file lacks {_some(missing)}")
    if unused:
        problems.append(f"no layer uses {_some(unused)}")
    if not fitting:
        raise ShapeError(f"weights: no tensor fits the stack: {'; '.join(problems) or 'it has no weights'}")
    if problems and strict:
        raise ShapeError(f"weights: {'; '.join(problems)}; weights_strict=false loads those that fit")
    return {key: value.astype(np.float32) if value.dtype.itemsize < 4 else value for key, value in fitting.items()}


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:4]) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")


def write_tensors(path: Path, tensors: Mapping[str, Any], metadata: dict[str, str]) -> None:
    import safetensors.numpy

    # safetensors stores memory as it lies, which scrambles a transposed array.
    contiguous = {key: np.asarray(value, order="C") for key, value in tensors.items()}
    write_atomic(path, safetensors.numpy.save(contiguous, metadata), durable=True)
