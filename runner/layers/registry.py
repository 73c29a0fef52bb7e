"""From a layer's `type` to its class."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runner.config.spec import normal_name
from runner.errors import ConfigError, brief, offer
from runner.layers.activation import FORMULAS, Activation, LogSoftmax, Power, PReLU, Softmax
from runner.layers.base import Layer
from runner.layers.batchnorm import BatchNorm
from runner.layers.containers import Block, Residual
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.layers.dense import Dense
from runner.layers.dropout import Dropout
from runner.layers.merge import Add, Concat, Multiply
from runner.layers.normalization import GroupNorm, LayerNorm, Scale
from runner.layers.pad import Pad
from runner.layers.pool import ChannelPool, GlobalPool, Pool
from runner.layers.rearrange import ChannelShuffle, ChannelSlice, Flatten, PixelShuffle, PixelUnshuffle, Reshape
from runner.layers.response_norms import GlobalResponseNorm, LocalResponseNorm
from runner.layers.upsample import Upsample

BUILT_IN: dict[str, type[Layer]] = {
    "conv": Conv,
    "conv_transpose": ConvTranspose,
    "activation": Activation,
    "prelu": PReLU,
    "power": Power,
    "pool": Pool,
    "global_pool": GlobalPool,
    "channel_pool": ChannelPool,
    "upsample": Upsample,
    "pad": Pad,
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
    "batchnorm": BatchNorm,
    "groupnorm": GroupNorm,
    "layernorm": LayerNorm,
    "lrn": LocalResponseNorm,
    "grn": GlobalResponseNorm,
    "scale": Scale,
    "dropout": Dropout,
    "flatten": Flatten,
    "reshape": Reshape,
    "channel_slice": ChannelSlice,
    "channel_shuffle": ChannelShuffle,
    "pixel_shuffle": PixelShuffle,
    "pixel_unshuffle": PixelUnshuffle,
    "dense": Dense,
    "add": Add,
    "multiply": Multiply,
    "concat": Concat,
    "block": Block,
    "residual": Residual,
}
_may_import = ContextVar("may_import", default=True)


@contextmanager
def imports_allowed(allowed: bool) -> Iterator[None]:
    """A folder from somebody else must not be able to run code by naming it."""
    token = _may_import.set(allowed)
    try:
        yield
    finally:
        _may_import.reset(token)


def is_import_path(written: Any) -> bool:
    return isinstance(written, str) and "." in written.strip(".")


def find_layer(written: Any, blocks: Iterable[str] = ()) -> tuple[str, type[Layer]]:
    """The type as it is recorded, and its class. `blocks` are further types to suggest."""
    if is_import_path(written):
        return written, _import_layer(written)
    name = normal_name(str(written))
    if name in BUILT_IN:
        return name, BUILT_IN[name]
    if name in FORMULAS:
        raise ConfigError(f"type: {name} is an activation; write {{type: activation, fn: {name}}}")
    problem = "type is required" if written is None else f"type: {brief(written)} is not valid"
    raise ConfigError(f"{problem}; {offer(written, [*blocks, *BUILT_IN])}, or the import path of your own layer")


def import_object(path: str, key: str) -> Any:
    """What the import path that the setting `key` holds stands for."""
    if not _may_import.get():
        raise ConfigError(f"{key}: importing {path} runs its code; add --allow-import if you trust it")
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise ConfigError(f"{key}: cannot import {path}: {type(error).__name__}: {error}") from error


def _import_layer(path: str) -> type[Layer]:
    found = import_object(path, "type")
    if not (isinstance(found, type) and issubclass(found, Layer)) or found.apply is Layer.apply:
        raise ConfigError(f"type: {path} is not a subclass of runner.Layer with an apply method")
    return found
