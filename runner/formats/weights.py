"""Loading weights under PyTorch's names and axis order, and saving them so."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from runner.atomic import write_atomic
from runner.errors import ConfigError, ShapeError
from runner.extras import import_extra
from runner.formats.checksum import is_whole, with_checksum
from runner.graph.nodes import Node, declared_weights
from runner.phrases import some

HUB = "hf:"
WEIGHTS = "weights.safetensors"  # In a run folder.
_READ_TYPES = ("F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8", "U64", "U32", "U16", "U8", "BOOL")
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod)\.")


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
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            types = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118 (not a dict)
            if key := next((key for key, kind in types.items() if kind not in _READ_TYPES), None):
                raise ConfigError(
                    f"weights: {key} in {path} is {types[key]}; FP8 and other quantised or complex tensors are not "
                    "read, so save the model in float32, float16 or bfloat16"
                )
            tensors = {key: file.get_tensor(key) for key in types}
    except (safetensors.SafetensorError, OSError) as error:
        raise ConfigError(f"weights: {path} is not a whole safetensors file: {error}") from None
    if not is_whole(path):
        raise ConfigError(f"weights: {path} is damaged: it does not match its own checksum")
    return tensors


class LoadReport(TypedDict):
    """Tensors by key. One of the wrong shape is both drawn afresh and left over."""

    loaded: list[str]
    drawn: list[str]
    left_over: list[str]


def fitting_weights(
    found: Mapping[str, np.ndarray], nodes: Sequence[Node], *, strict: bool
) -> tuple[dict[str, np.ndarray], LoadReport]:
    """The tensors of `found` that the stack can use. With `strict`, they must be all of both."""
    wanted = declared_weights(nodes)
    found = _unwrapped(found, wanted)
    fitting = {key: found[key] for key, weight in wanted.items() if key in found and found[key].shape == weight.shape}
    drawn = [key for key, weight in wanted.items() if key not in fitting and (key in found or not weight.optional)]
    problems = [
        f"{key} is {list(found[key].shape)} in the file, but the layer needs {list(wanted[key].shape)}"
        for key in drawn
        if key in found
    ][:3]
    if missing := [key for key in drawn if key not in found]:
        problems.append(f"the file lacks {some(missing)}")
    if unused := [key for key in found if key not in wanted]:
        problems.append(f"no layer uses {some(unused)}")
    if not fitting:
        raise ShapeError(f"weights: no tensor fits the stack: {'; '.join(problems) or 'it has no weights'}")
    if problems and strict:
        raise ShapeError(f"weights: {'; '.join(problems)}; weights_strict=false loads those that fit")
    widened = {key: value.astype(np.float32) if value.dtype.itemsize < 4 else value for key, value in fitting.items()}
    return widened, LoadReport(loaded=list(fitting), drawn=drawn, left_over=[k for k in found if k not in fitting])


def _unwrapped(found: Mapping[str, np.ndarray], wanted: Collection[str]) -> Mapping[str, np.ndarray]:
    """Without the prefixes that wrappers add: DataParallel's, torch.compile's, and an attribute such as `model.`."""
    bare = {key if key in wanted else _WRAPPER.sub("", key): value for key, value in found.items()}
    if len(bare) < len(found):
        bare = dict(found)
    if any(key in wanted for key in bare):
        return bare
    hits = Counter(key[: dot.end()] for key in bare for dot in re.finditer(r"\.", key) if key[dot.end() :] in wanted)
    best = [prefix for prefix, count in hits.items() if count == max(hits.values())]
    if len(best) > 1:
        raise ConfigError(f"weights: tensors under more than one prefix fit the stack ({some(best)}); save one alone")
    return {key.removeprefix(best[0]): value for key, value in bare.items()} if best else bare


def write_tensors(path: Path, tensors: Mapping[str, Any], metadata: dict[str, str]) -> None:
    # safetensors stores memory as it lies, which scrambles a transposed array.
    contiguous = {key: np.asarray(value, order="C") for key, value in tensors.items()}
    write_atomic(path, with_checksum(contiguous, metadata), durable=True)
