"""The places in a resolved config that name files."""

import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.data.sources import source_name
from runner.formats.weights import HUB
from runner.layers import fixed_kernel
from runner.machine import user_path


def map_paths(config: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """A copy of `config` with `change` applied to its paths: input, targets, class names, weights and kernels."""

    def kernel(value: Any) -> Any:
        if fixed_kernel.file_of(value):
            return change(value)
        return [kernel(item) for item in value] if isinstance(value, list) and any(map(_is_text, value)) else value

    def layer(settings: dict[str, Any]) -> dict[str, Any]:
        if settings["type"] in ("block", "residual"):
            return settings | {
                key: list(map(layer, settings[key])) for key in ("layers", "shortcut") if key in settings
            }
        is_fixed_conv = settings["type"] == "conv" and "kernel" in settings
        return settings | {"kernel": kernel(settings["kernel"])} if is_fixed_conv else settings

    mapped: dict[str, Any] = config | {"layers": list(map(layer, config["layers"]))}
    if _is_text(source := config["input"]["source"]) and not source_name(source):
        mapped["input"] = config["input"] | {"source": change(source)}
    if _is_text(target := config["input"].get("target")) and target != "input":
        mapped["input"] = mapped["input"] | {"target": change(target)}
    if _is_text(classes := config["input"]["classes"]) and classes != "imagenet":
        mapped["input"] = mapped["input"] | {"classes": change(classes)}
    if config["weights"] and not config["weights"].startswith(HUB):
        mapped["weights"] = change(config["weights"])
    return mapped


def named_paths(config: dict[str, Any]) -> list[str]:
    found: dict[str, str] = {}
    map_paths(config, lambda path: found.setdefault(path, path))
    return list(found)


def absolute(source: str) -> str:
    """The same file, folder or glob from any working folder."""
    path = user_path(source)
    if path.is_absolute() or path.exists() or not glob.has_magic(source):
        return str(path.absolute())
    return str(glob.escape(str(Path.cwd())) / path)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)
