"""Finding config files and composing them through Hydra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.overrides import Override, refuse_hydra_key, spell
from runner.config.yaml_file import read_yaml
from runner.errors import ConfigError, offer
from runner.machine import user_path

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, and beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_WHOLE_CONFIG_GROUPS = ("experiment", "stack")


def _options(folder: Path) -> dict[str, Path]:
    files = sorted(path for suffix in ("yml", "yaml") for path in folder.rglob(f"[!.]*.{suffix}"))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in reversed(files)}


class _Source(ConfigSource):
    """A config folder whose files go through our YAML reader, and whose experiments need no package header."""

    @staticmethod
    def scheme() -> str:
        return "convrunner"

    def _file(self, config_path: str) -> Path | None:
        candidates = (Path(self.path, config_path + suffix) for suffix in (".yaml", ".yml", ""))
        return next((path for path in candidates if path.is_file()), None)

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        assert path
        tree = read_yaml(path)
        if "hydra" in tree:
            section = tree["hydra"] if isinstance(tree["hydra"], dict) else {}
            refuse_hydra_key(".".join(["hydra", *list(section)[:1], ""]))
        header = re.search(rb"^(?:\xef\xbb\xbf)?# *@package +(\S+)", path.read_bytes(), re.MULTILINE)
        implied = "_global_" if config_path.partition("/")[0] in _WHOLE_CONFIG_GROUPS else None
        try:
            config = OmegaConf.create(tree)
        except OmegaConfBaseException as error:
            raise ConfigError(f"{path}: {error.full_key}: {str(error).splitlines()[0]}") from None
        return ConfigResult(self.provider, self.path, config, {"package": header[1].decode() if header else implied})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return sorted(_options(Path(self.path, config_path)))


class Library:
    """The config folders in search order: those given, then ./configs, then the shipped one."""

    def __init__(self, config_dirs: Sequence[str | Path] = ()) -> None:
        given = [user_path(folder).absolute() for folder in config_dirs]
        for folder in given:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir: {folder} is not a folder")
        self.folders = [
            folder for folder in dict.fromkeys([*given, Path.cwd() / "configs", SHIPPED]) if folder.is_dir()
        ]
        self._groups = {path.name for folder in self.folders for path in folder.iterdir() if path.is_dir()}
        self.composed: dict[tuple[str, ...], dict[str, Any]] = {}  # By the choices from config groups.

    def options(self, group: str) -> dict[str, Path]:
        found = {name: path for folder in reversed(self.folders) for name, path in _options(folder / group).items()}
        return dict(sorted(found.items()))

    def chooses(self, override: Override) -> bool:
        """Whether the override picks a file from a config group, rather than setting a value."""
        group = re.split("[/@]", override.key)[0]
        return group in self._groups and group != "stack" and not isinstance(override.value, dict)

    def compose(self, choices: Sequence[Override]) -> dict[str, Any]:
        """The merged files, not yet interpolated. The result is shared between calls: do not change it."""
        key = tuple(map(str, choices))
        if key not in self.composed:
            self.composed[key] = self._compose(sorted(choices, key=lambda choice: choice.key != "experiment"))
        return self.composed[key]

    def _compose(self, choices: Sequence[Override]) -> dict[str, Any]:
        if not choices:
            return {}
        search_path = [f"{_Source.scheme()}://{folder}" for folder in self.folders]
        lines = [f"hydra.searchpath={spell(search_path)}"]
        try:
            with _own_hydra():
                for choice in choices:
                    lines += self._line(choice, lines)
                return dict(OmegaConf.to_container(hydra.compose(overrides=lines)))  # type: ignore[arg-type]
        except ConfigError:
            raise
        except RecursionError:
            raise ConfigError("defaults: a file includes itself; to build on a shipped one, use another name") from None
        except (HydraException, ValueError) as error:
            message = str(error) or str(error.__cause__)
            if own := re.search(r"'(hydra/\w+)/", message):
                refuse_hydra_key(own[1])
            raise ConfigError(" ".join(message.partition("Config search path")[0].split())) from None

    def _line(self, choice: Override, earlier: list[str]) -> list[str]:
        """Hydra needs a + before a group that no defaults list has, and refuses it before one that has."""
        if choice.delete:
            return [str(choice)]
        group = choice.key.partition("@")[0]
        options = self.options(group)
        for name in choice.value if isinstance(choice.value, list) else [choice.value]:
            if name is not None and str(name) not in options:
                raise ConfigError(f"{group}: no config folder has {group}/{name}; {offer(name, options)}")
        listed = len(earlier) > 1 and choice.key in _chosen(earlier)
        value = str(choice.value) if isinstance(choice.value, int) else choice.value
        return [f"{'' if listed else '+'}{choice.key}={spell(value)}"]


def _chosen(lines: list[str]) -> list[str]:
    return list(hydra.compose(overrides=lines, return_hydra_config=True).hydra.runtime.choices)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """A fresh Hydra, also inside a caller's own Hydra application."""
    Plugins.instance().register(_Source)
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize(config_path=None, job_name="runner", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers
