"""Targets that are one value or one row for each example: classes, numbers, or several labels at once."""

import re
from collections.abc import Sequence

import numpy as np

from runner import limits
from runner.data.cells import is_number, parse_cell
from runner.data.labels import number_labels
from runner.data.targets import Hints, Kind, Targets
from runner.errors import ConfigError, brief


def row_targets(
    splits: Sequence[np.ndarray], hints: Hints, columns: Sequence[str] = (), *, are_names: bool = False
) -> list[Targets]:
    """Each split is [N] or [N, K], as numbers or text. With `are_names`, a label such as 7 is a name."""
    if (dtype := splits[0].dtype).kind not in "biufUS":
        raise ConfigError(f"its labels are {dtype} values, not numbers or names")
    splits = [split.reshape(len(split), -1) for split in map(np.atleast_1d, splits)]
    if len(widths := {split.shape[1] for split in splits}) > 1:
        raise ConfigError(f"its splits have {min(widths)} and {max(widths)} target values for each example")
    if hints.wants_values or widths != {1}:
        return _from_numbers(list(map(_numbers, splits)), hints, columns)
    if hints.loss == "bce" and (tagged := _from_tags(splits, hints)):
        return tagged
    if not are_names and hints.loss != "cross_entropy" and _are_measurements(splits, hints):
        return _from_numbers(list(map(_numbers, splits)), hints, columns)
    return _classes([split[:, 0] for split in splits], hints, are_names=are_names)


def _classes(labels: Sequence[np.ndarray], hints: Hints, *, are_names: bool = False) -> list[Targets]:
    numbers, names = number_labels(labels, hints.classes, are_names=are_names)
    count = len(names) if names else int(max(split.max(initial=0) for split in numbers)) + 1
    return [Targets.of_rows("classes", split, names, count) for split in numbers]


def _are_measurements(splits: Sequence[np.ndarray], hints: Hints) -> bool:
    """One odd value among whole numbers may be a mistyped label, so it is left to be refused as one."""
    labels = np.unique(np.concatenate(splits))
    values = (
        np.array([parse_cell(cell) for cell in labels.astype(str).tolist() if is_number(cell)])
        if labels.dtype.kind in "US"
        else labels.astype(np.float64)
    )
    fractions = np.count_nonzero(np.isfinite(values) & (values != np.floor(values)))
    if len(values) < len(labels):  # Some are names, or else a few numbers are spoilt.
        return bool(fractions > 0.9 * len(labels))
    are_classes = not fractions and values.min() >= 0 and values.max() < limits.CLASSES
    is_custom = hints.loss not in ("auto", "bce")
    return bool(not are_classes and (is_custom or fractions >= min(2, len(values))))


def _numbers(rows: np.ndarray) -> np.ndarray:
    try:
        values = rows.astype(np.float64) if rows.dtype.kind in "US" else rows
    except ValueError:
        cells = rows.astype(str).tolist()
        values = np.array([[parse_cell(cell) if is_number(cell) else np.nan for cell in row] for row in cells])
    for example, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ConfigError(
            f"the target {brief(rows[example, column].item())} of example {example + 1} is not a number; "
            "correct it or, if the targets are classes, leave train.loss at auto"
        )
    return values


def _from_numbers(splits: Sequence[np.ndarray], hints: Hints, columns: Sequence[str]) -> list[Targets]:
    width = splits[0].shape[1]
    are_marks = not hints.wants_values and all(((rows == 0) | (rows == 1)).all() for rows in splits)
    if are_marks and hints.loss != "bce" and all((rows.sum(1) == 1).all() for rows in splits):
        return _classes([rows.argmax(1) for rows in splits], hints._replace(classes=hints.classes or columns or None))
    if hints.loss == "cross_entropy":
        advice = "bce for several labels at once" if are_marks else "mse for numbers"
        raise ConfigError(
            f"cross_entropy needs one class for each example, or one-hot rows; set train.loss to {advice}"
        )
    if hints.loss == "bce" and not all(rows.min() >= 0 and rows.max() <= 1 for rows in splits):
        raise ConfigError("bce needs targets from 0 to 1; set train.loss to mse for other numbers")
    kind: Kind = "multilabel" if are_marks or hints.loss == "bce" else "numbers"
    names = (hints.classes if kind == "multilabel" else None) or list(columns) or None
    if names and len(names) != width:
        raise ConfigError(f"input.classes has {len(names)} names, but each example has {width} labels")
    return [Targets.of_rows(kind, rows, names, width if kind == "multilabel" else None) for rows in splits]


def _from_tags(splits: Sequence[np.ndarray], hints: Hints) -> list[Targets] | None:
    """Labels such as `cat;dog`. Spaces divide them only if a word also stands alone, as `sea lion` is one name."""
    if splits[0].dtype.kind not in "US":
        return None
    cells = [split[:, 0].astype(str).tolist() for split in splits]
    labels = {cell for split in cells for cell in split}
    divider = r"\s*[;|,]\s*"
    if not any(re.search(divider, label) for label in labels):
        divider = r"\s+"
        if not any(word in labels for label in labels if " " in label for word in label.split()):
            return None
    tags = [[list(filter(None, re.split(divider, cell))) for cell in split] for split in cells]
    found = _classes([np.array([tag for row in split for tag in row]) for split in tags], hints)
    targets = []
    for split, each in zip(tags, found, strict=True):
        marks = np.zeros((len(split), each.classes or 0), np.uint8)
        marks[np.repeat(np.arange(len(split)), list(map(len, split))), each.labels] = 1
        targets.append(Targets.of_rows("multilabel", marks, each.names, each.classes))
    return targets
