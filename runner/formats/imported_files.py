"""The files that make an imported model an experiment: its stack, its weights, its class names and its input."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.atomic import write_atomic
from runner.config.input import InputSpec
from runner.config.yaml_file import dump_yaml
from runner.data.transforms import transformed_shape
from runner.errors import ConfigError, brief, dims
from runner.formats.onnx.importing.conversion import Conversion
from runner.formats.weights import write_tensors

_CONFIGS = Path("configs")
_AXES = ("w", "hw", "dhw")
_UNSCALED = """\
  # Pictures are read as 0 to 1. Set what the model was trained with;
  # for ImageNet that is usually mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] and classes: imagenet.
"""


@dataclass(frozen=True)
class ImportedFiles:
    """Under ./configs. The weights lie beside the stack: a folder of their own would be a config group."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name) or "'" in dump_yaml([self.name]):
            raise ConfigError(
                f"name: {brief(self.name)} is not valid; use a word of up to 64 letters, digits, '_' and '-'"
            )

    @property
    def stack(self) -> Path:
        return _CONFIGS / "stack" / f"{self.name}.yaml"

    @property
    def experiment(self) -> Path:
        return _CONFIGS / "experiment" / f"{self.name}.yaml"

    @property
    def configs(self) -> tuple[Path, Path]:
        return self.stack, self.experiment

    @property
    def weights(self) -> Path:
        return self.stack.with_suffix(".safetensors")

    @property
    def classes(self) -> Path:
        return self.stack.with_suffix(".classes.txt")

    def existing(self) -> list[Path]:
        """Those that writing would replace, or hide."""
        hidden = (path.with_suffix(".yml") for path in self.configs)
        paths = (*self.configs, self.weights, self.classes, *hidden)
        return [path for path in paths if path.exists() or path.is_symlink()]

    def write(self, model: Conversion, classes: Sequence[str] | None) -> None:
        """The experiment comes last, so that an interrupted import leaves none."""
        settings = _input_settings(model) | ({"classes": self.classes.as_posix()} if classes else {})
        for path in self.configs:
            path.parent.mkdir(parents=True, exist_ok=True)
        if model.weights:
            write_tensors(self.weights, model.weights, {})
        if classes:  # A file of their own, where no name can mean anything but itself.
            names = (" ".join(name.replace("\0", "").split()) or str(number) for number, name in enumerate(classes))
            write_atomic(self.classes, "".join(f"{name}\n" for name in names))
        shapes = f"{dims(model.port.example)} in, {dims(model.nodes[-1].output_shape)} out"
        lines = (f"  - {_flow(layer)}\n" for layer in model.layers)
        write_atomic(self.stack, f"# An imported model: {shapes}.\nlayers:\n{''.join(lines)}")
        write_atomic(
            self.experiment,
            f"# python -m runner +experiment={self.name} input.source=...\n"
            f"defaults: [/stack: {self.name}, _self_]\ninput:\n"
            + "".join(f"  {key}: {_flow(value)}\n" for key, value in settings.items())
            + (_UNSCALED if _takes_pictures(model) and not model.metadata.preprocessing else "")
            + (f"train: {{loss: {model.metadata.loss}}}\n" if model.metadata.loss else "")
            + (f"weights: {self.weights.as_posix()}\n" if model.weights else ""),
        )


def _flow(value: Any) -> str:
    """As YAML on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return dump_yaml([value]).strip()[1:-1].strip()


def _takes_pictures(model: Conversion) -> bool:
    return len(model.port.example) == 3 and model.port.example[-1] in (1, 3)


def _input_settings(model: Conversion) -> dict[str, Any]:
    """Random input of the model's shape, and what makes any other source fit the model."""
    *cells, channels = shape = model.port.example
    settings: dict[str, Any] = {"source": "random", "shape": [1, *shape]}
    if not model.port.channel_axis and len(cells) == 1:
        settings |= {"shape": [1, *cells], "layout": "nw"}
    elif not _takes_pictures(model):
        settings["layout"] = f"n{_AXES[len(cells) - 1]}c"
    stated = model.metadata.preprocessing
    own = stated.model_dump(mode="json", exclude_defaults=True) if stated else {}
    spec = InputSpec.parse(settings | own, "its metadata")
    if (spec.crop or transformed_shape(shape, spec)[:-1]) != shape[:-1]:  # It was exported for another size.
        own = {key: value for key, value in own.items() if key not in ("resize", "crop")}
    if not _takes_pictures(model):
        return settings | own
    fitting = {"resize": cells[0], "crop": cells[0]} if cells[0] == cells[1] else {"resize": cells}
    # Three means also make a grey picture RGB.
    colour = {"gray": True} if channels == 1 else {"mean": [0, 0, 0], "std": [1, 1, 1]}
    return settings | ({} if own.keys() & {"resize", "crop"} else fitting) | colour | own
