"""The table of cases, and cases drawn at random so that no rule can fit the table alone."""

import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import FIXED, FORWARD, TRAINING, Case
from runner.config.interpolation import interpolate
from runner.config.yaml_file import read_yaml
from runner.layers.activation import FORMULAS

Layer = dict[str, Any]

BOUNDARIES = ("zero", "constant", "symmetric", "reflect", "wrap", "edge")
KINDS = ("max", "avg", "l2")
RELU, POOL = {"type": "activation", "fn": "relu"}, {"type": "pool"}
CLASSIFIER = {"type": "dense", "units": 10}
NETWORKS = {"ResNet-18": "resnet18", "ResNet-50": "resnet50", "MobileNetV2": "mobilenet_v2"}


def _kernel(*shape: int, **settings: Any) -> Layer:
    """Random taps, which are not separable."""
    taps = np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[-2:]))
    return {"type": "conv", "kernel": taps.tolist(), **settings}


def _named(kernel: Any, **settings: Any) -> Layer:
    return {"type": "conv", "kernel": kernel, "mode": "same", **settings}


def _filters(count: int, size: int = 3, **settings: Any) -> list[Layer]:
    return [{"type": "conv", "filters": count, "size": size, "mode": "same", **settings}, RELU]


def _activation(fn: str) -> Layer:
    return RELU | {"fn": fn} | ({"min": -0.5, "max": 0.5} if fn == "clip" else {})


def _normalised(count: int) -> list[Layer]:
    return [_filters(count, bias=False)[0], {"type": "batchnorm"}, RELU]


def shipped(group: str, title: str, name: str, shape: tuple[int, ...]) -> Case:
    """One of the stacks in configs/stack."""
    stack = interpolate(read_yaml(Path(__file__).parents[1] / "configs" / "stack" / f"{name}.yaml"), {})
    return Case(group, title, stack["layers"], shape, blocks=stack["blocks"])


def _square(side: int, channels: int = 1, batch: int = 1) -> tuple[int, ...]:
    return batch, side, side, channels


def _fixed_cases() -> list[Case]:
    cases = []

    def add(title: str, layers: list[Layer], *shapes: tuple[int, ...], **settings: Any) -> None:
        cases.extend(Case(FIXED, title, layers, shape, **settings) for shape in shapes)

    classic = [_kernel(3, 3), RELU, POOL]
    add("3x3, relu, max pool", classic, _square(2048), notable=True)
    add("3x3, relu, max pool", classic, _square(256), _square(4096), _square(1024, 3), _square(64, batch=256))
    for size, shape in ((5, _square(2048)), (7, _square(512, 3)), (9, _square(2048)), (15, _square(1024))):
        add(f"{size}x{size}, relu, max pool", [_kernel(size, size), RELU, POOL], shape)
    add("31x31, relu, max pool", [_kernel(31, 31), RELU, POOL], _square(1024), _square(256, 3))
    add("3x3 same", [_kernel(3, 3, mode="same")], _square(2048))
    add("9x9 same", [_kernel(9, 9, mode="same")], (1, 1080, 1920, 3))
    add("21x21 same", [_kernel(21, 21, mode="same")], _square(2048))
    for size in (31, 41, 101):
        large = [_kernel(size, size, mode="same")]
        add(f"{size}x{size} same", large, _square(1024))
        add(f"{size}x{size} same, photo with black areas", large, _square(1024), is_photo=True)
    disk = np.hypot(*np.ogrid[-20:21, -20:21]) <= 20
    add("41x41 disk, photo with black areas", [_named(disk / disk.sum())], (1, 768, 1024, 3), is_photo=True)
    add("65 taps same", [_kernel(65, mode="same")], (16, 100_000, 1))
    add("4097 taps same", [_kernel(4097, mode="same")], (1, 1_000_000, 1))
    add("gaussian 7x7x7", [_named("gaussian", size=7, boundary="symmetric")], (1, 96, 128, 128, 1))
    for size, shape in ((5, _square(1024, 3)), (11, _square(2048)), (31, _square(1024))):
        add(f"gaussian {size}x{size}", [_named("gaussian", size=size, boundary="reflect")], shape)
    add("gaussian 5x5, stride 2", [_named("gaussian", size=5, stride=2)], _square(1024, 3))
    add("3x3 full, dilation 4, relu", [_kernel(3, 3, mode="full", dilation=4), RELU], _square(1024))
    magnitude = [
        _named(["sobel_x", "sobel_y"], boundary="symmetric"),
        {"type": "channel_pool", "kind": "l2", "size": 2},
    ]
    add("Sobel magnitude", magnitude, _square(2048), _square(1024, 3))
    gabors = _named([{"name": "gabor", "theta": 10 + 45 * turn} for turn in range(4)], size=15)
    add("4 Gabor 15x15, abs, channel max", [gabors, _activation("abs"), {"type": "channel_pool"}], _square(512))
    add("8 kernels 5x5, relu, max pool", [_kernel(8, 5, 5), RELU, POOL], _square(512))
    add("3x3, relu, max pool 3 stride 2", [*classic[:2], POOL | {"size": 3, "stride": 2, "padding": 1}], _square(1024))
    # Each activation once, with the pool kinds and boundaries taking turns.
    for turn, fn in enumerate(FORMULAS):
        kind, boundary = KINDS[turn % 3], BOUNDARIES[turn // 3]
        conv = _kernel(3, 3, mode="same", boundary=boundary, fill=0.5 * (boundary == "constant"))
        add(f"3x3 {boundary}, {fn}, {kind} pool", [conv, _activation(fn), POOL | {"kind": kind}], _square(1024))
    add("3x3, relu, max pool", classic, _square(2048), dtype="float64")
    add("15x15, relu, max pool", [_kernel(15, 15), RELU, POOL], _square(1024), dtype="float64")
    return cases


def _classifiers() -> dict[str, tuple[list[Layer], tuple[int, ...]]]:
    pairs = [layer for width in (64, 128, 256) for layer in (*_filters(width), *_filters(width), POOL)]
    return {
        "small": ([*_filters(6, 5), POOL, *_filters(16, 5), POOL, CLASSIFIER], _square(28, 1, 128)),
        "medium": ([*_filters(32), POOL, *_filters(64), POOL, CLASSIFIER], _square(28, 1, 128)),
        "large": ([*pairs, CLASSIFIER], _square(32, 3, 64)),
    }


def _learned_cases() -> list[Case]:
    stacks, cases = _classifiers(), []
    for title, (layers, shape) in stacks.items():
        for group in (FORWARD, TRAINING):
            cases.append(Case(group, title, layers, shape, notable=group == FORWARD))
            cases.append(Case(group, title, layers, (1, *shape[1:])))
    normalised = [*_normalised(32), *_normalised(32), POOL, *_normalised(64), *_normalised(64), POOL, CLASSIFIER]
    signal = [*_filters(32, 9, stride=2), *_filters(64, 5), POOL, *_filters(64), {"type": "global_pool"}, CLASSIFIER]
    volume = [*_filters(16), POOL, *_filters(32), POOL, *_filters(64), {"type": "global_pool"}, CLASSIFIER]
    for group in (FORWARD, TRAINING):
        cases += [Case(group, "1-D", signal, (32, 2048, 2)), Case(group, "3-D", volume, (4, 32, 32, 32, 1))]
    return [
        *cases,
        Case(FORWARD, "strided", [*_filters(32, stride=2), *_filters(64, stride=2)], _square(64, 3, 32)),
        Case(FORWARD, "dilated", [*_filters(32, dilation=2), *_filters(32, dilation=4)], _square(48, 32, 16)),
        Case(FORWARD, "depthwise", _filters(64, groups="depthwise") * 2, _square(56, 64, 16)),
        Case(FORWARD, "1x1", [*_filters(128, 1), *_filters(64, 1)], _square(28, 64, 32)),
        *(shipped(FORWARD, *names, _square(224, 3, batch)) for names in NETWORKS.items() for batch in (1, 8)),
        shipped(FORWARD, "U-Net", "unet", _square(256, 3, 4)),
        Case(TRAINING, "batchnorm", normalised, _square(32, 3, 64)),
        *(shipped(TRAINING, title, NETWORKS[title], _square(64, 3, 16)) for title in ("ResNet-18", "MobileNetV2")),
        *(Case(group, "medium", *stacks["medium"], dtype="float64") for group in (FORWARD, TRAINING)),
    ]


def _random_fixed(draw: random.Random) -> Case:
    size, separable = draw.choice((3, 3, 4, 5, 5, 7, 9, 13, 19, 27, 45)), draw.random() < 0.3
    settings = {"mode": draw.choice(("valid", "same", "full")), "boundary": draw.choice(BOUNDARIES)}
    conv = _named("gaussian", size=size, **settings) if separable else _kernel(size, size, **settings)
    fn, kind, pool = draw.choice(list(FORMULAS)), draw.choice(KINDS), draw.choice((0, 0, 2, 2, 3, 4))
    channels = draw.choice((1, 3))
    height, width = (draw.randint(256, 2048 // channels) for _ in range(2))
    title, layers = f"random: {'gaussian ' * separable}{size}x{size} {' '.join(settings.values())}", [conv]
    if pool:
        title += f", {fn}, {kind} pool {pool}"
        layers += [_activation(fn), POOL | {"kind": kind, "size": pool}]
    return Case(FIXED, title, layers, (1, height, width, channels))


def _random_learned(draw: random.Random, group: str) -> Case:
    size, first = draw.choice((3, 3, 5)), draw.randint(4, 48)
    widths = [first, *(draw.randint(first, 96) for _ in range(draw.randint(1, 2)))]
    layers = [layer for width in widths for layer in (*_filters(width, size), POOL)]
    shape = (draw.randint(8, 96), draw.randint(20, 48), draw.randint(20, 48), draw.choice((1, 3)))
    return Case(group, f"random: {size}x{size} convs {', '.join(map(str, widths))}", [*layers, CLASSIFIER], shape)


def gpu_cases(precision: str) -> list[Case]:
    """Large enough to fill a GPU, and few, because every library tunes its kernels for each."""
    stacks = _classifiers()
    medium, large = (stacks["medium"][0], _square(28, 1, 512)), (stacks["large"][0], _square(32, 3, 512))
    cases = [
        Case(FIXED, "3x3, relu, max pool", [_kernel(3, 3), RELU, POOL], _square(4096), notable=True),
        Case(FIXED, "15x15 same", [_kernel(15, 15, mode="same")], _square(2048, 3)),
        Case(FIXED, "gaussian 31x31", [_named("gaussian", size=31, boundary="reflect")], _square(2048)),
        Case(FORWARD, "large", *large, notable=True),
        replace(shipped(FORWARD, "ResNet-18", "resnet18", _square(224, 3, 64)), notable=True),
        shipped(FORWARD, "ResNet-18", "resnet18", _square(224, 3)),
        shipped(FORWARD, "MobileNetV2", "mobilenet_v2", _square(224, 3, 64)),
        Case(TRAINING, "medium", *medium),
        Case(TRAINING, "large", *large, notable=True),
        replace(shipped(TRAINING, "ResNet-18", "resnet18", _square(224, 3, 64)), notable=True),
    ]
    return [replace(case, device="gpu", precision=precision) for case in cases]


def trained_cases() -> list[Case]:
    """Trained weights and their sparse activations try Winograd's guard far more than random ones do."""
    return [
        replace(
            shipped(FORWARD, f"{title}, trained, photo", NETWORKS[title], _square(224, 3, batch)),
            trained=f"hf:timm/{NETWORKS[title]}.a1_in1k",
            is_photo=True,
        )
        for title in ("ResNet-18", "ResNet-50")
        for batch in (1, 8)
    ]


def all_cases(seed: int, drawn: int) -> list[Case]:
    """With `drawn` random learned cases, forward and training, and twice as many fixed ones."""
    draw = random.Random(seed)
    fixed = [_random_fixed(draw) for _ in range(2 * drawn)]
    learned = [_random_learned(draw, group) for group in (FORWARD, TRAINING) for _ in range(drawn)]
    cases = [*_fixed_cases(), *fixed, *_learned_cases(), *learned]
    return sorted(cases, key=lambda case: (FIXED, FORWARD, TRAINING).index(case.group))
