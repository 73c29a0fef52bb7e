"""The forms that a conv layer's `kernel` takes: a matrix, a name, a file, a bank, or an array that mixes channels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.matrix import parse_matrix, parse_number
from runner.config.spec import normal_name
from runner.errors import brief, dims, offer
from runner.layers.named_kernels import NAMED_KERNELS, KernelParameters, require_few_taps
from runner.layers.window import for_each_axis
from runner.machine import user_path


def entries(kernel: Any) -> list[Any]:
    """The members of a bank, or the kernel alone."""
    is_bank = isinstance(kernel, list | tuple) and any(isinstance(k, Mapping) or _is_word(k) for k in kernel)
    return list(kernel) if is_bank else [kernel]


def name_of(entry: Any) -> str | None:
    name = entry.get("name") if isinstance(entry, Mapping) else entry
    return normal_name(name) if isinstance(name, str) and normal_name(name) in NAMED_KERNELS else None


def file_of(entry: Any) -> Path | None:
    return user_path(entry) if isinstance(entry, str) and Path(entry).suffix else None


def parameters_of(kernel: Any) -> set[str]:
    """The settings that the named kernels in `kernel` read."""
    return {key for name in map(name_of, entries(kernel)) if name for key in NAMED_KERNELS[name].parameters}


def require_known_forms(kernel: Any) -> None:
    for entry in entries(kernel):
        if not (name_of(entry) or file_of(entry) or isinstance(entry, list)):
            wrong = entry.get("name") if isinstance(entry, Mapping) else entry
            choices = offer(wrong, NAMED_KERNELS)
            raise ValueError(f"kernel: {brief(wrong)} is not a matrix, a file or a kernel's name; {choices}")


def axis_names(axes: int) -> str:
    return ", ".join("dhw"[-axes:])


def resolve(kernel: Any, shared: Mapping[str, Any], flip: bool, axes: int) -> np.ndarray:
    """The weights as laid over the input: a bank [count, *size], or [*size, in, out] if they mix channels."""
    arrays = [_resolve_entry(entry, shared, flip, axes) for entry in entries(kernel)]
    sizes = [array.shape[1:] if array.ndim == axes + 1 else array.shape for array in arrays]
    if len(arrays) > 1 and any(len(size) != axes or size != sizes[0] for size in sizes):
        raise ValueError(f"a bank needs {axes}-D kernels of one size, not {', '.join(map(dims, sizes))}")
    taps = np.concatenate(arrays)
    if not np.isfinite(taps).all():
        raise ValueError("it holds a NaN or an infinity")
    return taps


def _resolve_entry(entry: Any, shared: Mapping[str, Any], flip: bool, axes: int) -> np.ndarray:
    if name := name_of(entry):
        return _named(name, entry if isinstance(entry, Mapping) else {}, shared, axes)[None]
    if path := file_of(entry):
        from runner.data.arrays import read_array

        stored = read_array(path)
        require_few_taps(stored.shape)
        array = np.array(stored, np.float64)
    else:
        array = parse_matrix(entry)
    if array.ndim > axes + 2:
        size = axis_names(axes)
        raise ValueError(f"it has {array.ndim} axes; use [{size}], [count, {size}] or [{size}, in, out]")
    if axes == 1 and array.shape[1:] == (1,):
        array = array.T  # A column is one kernel, not a bank of single taps.
    array = np.array(array, ndmin=axes + 1)
    return np.flip(array, tuple(np.arange(axes) + (array.ndim == axes + 1))) if flip else array


def _named(name: str, own: Mapping[str, Any], shared: Mapping[str, Any], axes: int) -> np.ndarray:
    make, known = NAMED_KERNELS[name]
    given = KernelParameters.parse({k: v for k, v in own.items() if k != "name"}, name).model_dump(exclude_none=True)
    if unknown := sorted(given.keys() - set(known)):
        raise ValueError(f"{name} takes no {unknown[0]}; {offer(unknown[0], known)}")
    if "size" in given:
        given["size"] = for_each_axis("size", given["size"], axes)
    return make(axes, **{key: shared[key] for key in known if shared.get(key) is not None} | given)


def _is_word(value: Any) -> bool:
    try:
        parse_number(value)
    except ValueError:
        return isinstance(value, str)
    return False
