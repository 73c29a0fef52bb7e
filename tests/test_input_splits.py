"""Splits and classes of arrays and tables, and the columns that are not data."""

import json
from pathlib import Path

import numpy as np
import pytest
from input_helpers import all_values, decided, noise, opened, read

from runner.config.training import Train
from runner.data.summary import summary_lines
from runner.errors import ConfigError

COUNTS = {"train": 30, "validation": 9, "test": 6}
X = {role: noise(count, 2, 2, seed=count) for role, count in COUNTS.items()}
Y = {role: np.arange(count) % 3 for role, count in COUNTS.items()}


def save_table(*rows, name="t.csv"):
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return name


@pytest.mark.parametrize(
    ("x", "y", "names"),
    [
        ("x_{}", "y_{}", "train val test"),
        ("X_{}", "Y_{}", "TRAIN valid Test"),
        ("{}_images", "{}_labels", "train val test"),
        ("{}X", "{}Y", "train dev test"),
        ("{}_set_x", "{}_set_y", "training validation testing"),
        ("{}", "{}_labels", "train val test"),
    ],
)
def test_npz_keys(x, y, names):
    names = dict(zip(COUNTS, names.split(), strict=True))
    arrays = {x.format(name): X[role] for role, name in names.items()}
    np.savez("d.npz", **arrays, **{y.format(name): Y[role][:, None] for role, name in names.items()}, about="text")
    found = decided("d.npz")
    assert (found.sizes, found.origins["validation"]) == (COUNTS, x.format(names["validation"]))
    assert "passed over about" in found.notes
    np.testing.assert_allclose(read("d.npz")[..., 0], X["test"] / 255, atol=1e-7)


@pytest.mark.parametrize("secret", [{}, {"y_test": np.full(6, -1)}])
def test_npz_test_split_without_labels(secret):
    np.savez(
        "d.npz", x=X["train"], y=Y["train"], x_val=X["validation"], y_val=Y["validation"], x_test=X["test"], **secret
    )
    found = decided("d.npz", validation=0)
    assert (found.sizes, "passed over x_test" in found.notes) == ({"train": 30, "test": 9}, True)


def test_held_out_examples_are_those_of_the_first_release():
    np.savez("d.npz", x=np.arange(30.0)[:, None], y=Y["train"])
    source = opened("d.npz", training=True)
    training, validation = (s.take(np.arange(s.count), "float32").ravel() for s in source.training_splits(Train()))
    assert all_values(source).ravel().tolist() == [3, 4, 5, 18, 19, 20]
    rest = np.setdiff1d(np.arange(30), [3, 4, 5, 18, 19, 20])
    assert validation.tolist() == sorted(rest[np.random.default_rng(0).permutation(24)[:2]])
    assert training.tolist() == np.setdiff1d(rest, validation).tolist()


def test_summary():
    np.savez("d.npz", x_train=X["train"], y_train=Y["train"], x_test=X["train"][[0, 1, 1]], y_test=[0, 1, 1])
    summary = opened("d.npz", classes=["a", "b", "c"]).describe(Train(validation=0))
    assert summary_lines(json.loads(json.dumps(summary))) == [
        "3 classes: a, b, c",
        "train 30 (x_train), test 3 (x_test)",
        "test examples identical to a training example: 3",
    ]


def test_value_range():
    assert np.ravel(opened("sample").value_range).tolist() == [0, 1]
    black, white = opened("sample", mean=[0.5, 0.25, 0], std=0.5).value_range
    assert (black.tolist(), white.tolist()) == ([-1, -0.5, 0], [1, 1.5, 2])
    assert opened([[1, 2]]).value_range is None


def test_labels_that_differ_only_in_case():
    np.savez("d.npz", x=np.zeros((3, 2, 2)), y=["cat", "Cat", "dog"])
    with pytest.raises(ConfigError, match=r"'Cat' and 'cat'.*input\.classes"):
        opened("d.npz")
    assert opened("d.npz", classes=["cat", "dog"]).labels.tolist() == [0, 0, 1]
    assert opened("d.npz", classes=["Cat", "cat", "dog"]).labels.tolist() == [1, 0, 2]
    np.savez("d.npz", x=np.zeros((2, 2, 2)), y=["a", "A"])
    assert opened("d.npz").classes == ["A", "a"]


def test_missing_label_is_not_a_class():
    with pytest.raises(ConfigError, match="'NA' among numbers"):
        opened(save_table(["label", "a"], [0, 1], ["NA", 2]))


@pytest.mark.parametrize("secret", [None, "", -1])
def test_split_column(secret):
    rows = [
        [*x.ravel(), role.title() if i else role, y if secret is None or role != "test" else secret]
        for role in COUNTS
        for i, (x, y) in enumerate(zip(X[role], Y[role], strict=True))
    ]
    table = save_table([*"abcd", "Split", "label"], *rows)
    np.testing.assert_array_equal(read(table)[..., 0], X["test" if secret is None else "validation"])
    assert decided(table).sizes == (COUNTS if secret is None else {"train": 27, "validation": 3, "test": 9})


def test_numbered_splits_need_naming():
    table = save_table(["split", "label", "a"], *([int(i < 4), i % 2, i * i] for i in range(12)))
    with pytest.raises(ConfigError, match=r'input\.splits={train:"0",test:"1"}'):
        opened(table)
    assert decided(table, validation=0, splits={"train": 0, "test": 1}).sizes == {"train": 8, "test": 4}


def test_folder_with_a_table_for_each_split():
    Path("d").mkdir()
    for role in ("train", "test"):
        save_table(["label", *"abcd"], *np.c_[Y[role], X[role].reshape(-1, 4)], name=f"d/mnist_{role}.csv")
    assert decided("d", validation=0).sizes == {"train": 30, "test": 6}
    np.testing.assert_array_equal(read("d")[..., 0], X["test"])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", [7, 3, 9]),
        ("ImageId", [1, 2, 3]),
        ("patient_id", [5, 5, 6]),
        ("index", [2, 0, 1]),
        ("sample", [1, 2, 3]),
        ("note", ["fine", "", '"blurred, a bit"']),
        ("filename", ["gone.png", "b.png", "c.png"]),
        ("date", ["2024-01-01"] * 3),
    ],
)
def test_columns_that_are_not_data(name, cells):
    rows = ([cell, y, *x.ravel()] for cell, y, x in zip(cells, Y["test"], X["test"], strict=False))
    source = opened(save_table([name, "label", *"abcd"], *rows))
    np.testing.assert_array_equal(all_values(source)[..., 0], X["test"][:3])
    assert f"column '{name}'" in source.describe(None)["notes"][0]


def test_text_column_of_a_matrix():
    table = save_table(["a", "b", "species"], [1, 2, "cat"], [3, 4, ""], [5, 6, "dog"])
    assert read(table)[0, ..., 0].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert "input.label_column" in opened(table).describe(None)["notes"][0]


@pytest.mark.parametrize("cells", [["5%", "6%"], ["$1.50", "$2"], ["5 kg", "6 kg"], ["x", "2"], ["", ""]])
def test_spoilt_numbers_are_not_text(cells):
    with pytest.raises(ConfigError, match="row 2, column 1"):
        opened(save_table(["a", "b"], [cells[0], 1], [cells[1], 2]))


@pytest.mark.parametrize("heading", [["Pixels of cat.png"], ["a.png", "b.png"]])
def test_heading_that_names_a_picture(heading):
    assert read(save_table(heading, [1, 2], [3, 4]))[0, ..., 0].tolist() == [[1, 2], [3, 4]]


def test_skip_columns_replaces_the_choice():
    table = save_table(["id", "a", "b"], [1, 2, 3], [4, 5, 6])
    assert read(table, skip_columns=[])[0, ..., 0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert read(table, skip_columns=["A", -1])[0, ..., 0].tolist() == [[1], [4]]


@pytest.mark.parametrize("rows", [[[0, 1, 2], [3, 4, 5], [6, 7, 8]], [[0], [0.5], [1.5]]])
def test_header_of_column_numbers(rows):
    with pytest.raises(ConfigError, match=r"row 1 may be a header.*input\.header=true"):
        opened(table := save_table(*rows))
    assert read(table, header=True)[0, ..., 0].tolist() == rows[1:]
    assert read(table, header=False)[0, ..., 0].tolist() == rows


def test_unlabelled_rows_as_examples():
    rows = X["test"].reshape(-1, 4)
    np.save("x.npy", rows)
    for source in (save_table("abcd", *rows), "x.npy"):
        np.testing.assert_array_equal(read(source, shape=[2, 2])[..., 0], X["test"])
        assert "input.shape" in opened(source, shape=[3, 3]).describe(None)["notes"][0]
    np.testing.assert_array_equal(read(save_table([f"pixel{i}" for i in range(4)], *rows))[..., 0], X["test"])
