import itertools
import json
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from commands import QUICK, cli, folder_of, record_of, refusal, rows_of, start, wait_for, write_config
from safetensors.numpy import load_file

import runner
from runner.config.training import Augment
from runner.runtime.sharding import Shards
from runner.runtime.stack import Stack
from runner.training.augmentation import Augmenter, moved
from runner.training.schedule import rate_share

NET = {
    "input": {"source": "digits"},
    "layers": [
        {"type": "conv", "filters": 8, "size": 3},
        {"type": "batchnorm"},
        {"type": "activation", "fn": "relu"},
        {"type": "pool"},
        {"type": "dropout", "rate": 0.1},
        {"type": "dense", "units": 10},
    ],
    "train": {"epochs": 3, "batch_size": 32, "lr": 0.01},
    "timing": {"repeats": 0},
}
LINEAR = [{"type": "dense", "units": 3}]


def history(folder, file="metrics.jsonl"):
    return [json.loads(line) for line in (folder / file).read_text().splitlines()]


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


@pytest.fixture
def points():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 2, 2, 1)), np.arange(12) % 3
    np.savez("points.npz", x_train=x, y_train=y, x_test=x[:6], y_test=y[:6])
    return x.reshape(12, 4), y


def test_a_net_learns_and_its_weights_give_its_predictions():
    result = runner.run(NET, ["check=true"])
    metrics, lines = result.record["metrics"], history(result.dir)
    assert metrics["test_accuracy"] > 0.85 and lines[0]["loss"] > lines[-1]["loss"]
    assert [list(line["grad_norm"]) for line in lines] == [["conv1", "batchnorm1", "dense1"]] * 3
    assert lines[0]["elapsed_s"] < lines[2]["elapsed_s"] and lines[2]["val_accuracy"] == metrics["val_accuracy"]
    steps = history(result.dir, "steps.jsonl")
    assert [line["step"] for line in steps] == list(range(1, lines[2]["step"] + 1))
    for line, key in itertools.product(lines, ("loss", "accuracy")):
        assert np.mean([step[key] for step in steps if step["epoch"] == line["epoch"]]) == pytest.approx(line[key])
    predictions, matrix = rows_of(result.dir / "predictions.csv"), np.array(metrics["confusion_matrix"])
    assert [int(row["class_1"]) for row in predictions] == result.output.argmax(1).tolist()
    assert np.mean([row["class_1"] == row["label"] for row in predictions]) == metrics["test_accuracy"]
    assert matrix.sum(1).tolist() == np.bincount([int(row["label"]) for row in predictions]).tolist()
    assert matrix.trace() / matrix.sum() == metrics["test_accuracy"]
    saved = load_file(result.dir / "weights.safetensors")
    assert saved["conv1.weight"].shape == (8, 1, 3, 3) and saved["batchnorm1.num_batches_tracked"].dtype == np.int64
    loaded = runner.run(NET, ["train.epochs=0", f"weights={result.dir}"])
    assert np.array_equal(loaded.output, result.output)
    assert weights(runner.run(NET).dir) == weights(result.dir) != weights(runner.run(NET, ["seed=1"]).dir)


def by_hand(optimizer, w, b, x, y, lr, decay, smoothing, steps):
    """PyTorch's update rules for a linear classifier, with the gradient worked out on paper."""
    targets = np.eye(3)[y] * (1 - smoothing) + smoothing / 3
    params, first, second, log = [w.copy(), b.copy()], [0, 0], [0, 0], []
    for step in range(1, steps + 1):
        raised = np.exp(x @ params[0].T + params[1])
        chances = raised / raised.sum(1, keepdims=True)
        gradients = [(chances - targets).T @ x / len(x), (chances - targets).mean(0)]
        log.append((-(targets * np.log(chances)).sum(1).mean(), np.sqrt(sum((g**2).sum() for g in gradients))))
        for i, gradient in enumerate(gradients):
            shrink = decay * params[i] * (i == 0)
            gradient = gradient + shrink * (optimizer != "adamw")
            if optimizer == "sgd":
                update = first[i] = 0.5 * first[i] + gradient
            else:
                first[i], second[i] = 0.5 * first[i] + 0.5 * gradient, 0.999 * second[i] + 0.001 * gradient**2
                update = first[i] / (1 - 0.5**step) / (np.sqrt(second[i] / (1 - 0.999**step)) + 1e-8)
            params[i] = params[i] - lr * (update + shrink * (optimizer == "adamw"))
    return params, log


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_steps_equal_those_worked_by_hand(optimizer, points):
    train = {
        "epochs": 3,
        "optimizer": optimizer,
        "lr": 0.1,
        "weight_decay": 0.2,
        "label_smoothing": 0.1,
        "validation": 0,
    }
    config = {
        "input": {"source": "points.npz"},
        "layers": LINEAR,
        "train": train | {"momentum": 0.5},
        "dtype": "float64",
    }
    folder = runner.run(config, QUICK).dir
    initial = runner.build(LINEAR, (1, 2, 2, 1), dtype="float64").params
    expected, log = by_hand(optimizer, *map(np.array, initial.values()), *points, 0.1, 0.2, 0.1, 3)
    saved = load_file(folder / "weights.safetensors")
    for key, value in zip(("dense1.weight", "dense1.bias"), expected, strict=True):
        np.testing.assert_allclose(saved[key], value, atol=1e-9)
    np.testing.assert_allclose(
        [(line["loss"], line["grad_norm"]["dense1"]) for line in history(folder)], log, rtol=1e-9
    )


def test_muon_orthogonalises_conv_kernels_as_matrices():
    layers = [{"type": "conv", "filters": 4, "size": 5}, {"type": "dense", "units": 10}]
    train = {"epochs": 1, "batch_size": 2000, "optimizer": "muon", "lr": 0.1}
    saved = load_file(runner.run(NET | {"layers": layers, "train": train}).dir / "weights.safetensors")
    step = saved["conv1.weight"] - np.array(runner.build(layers, (1, 8, 8, 1)).params["conv1.weight"])
    singular = np.linalg.svd(step.reshape(4, 25), compute_uv=False) / (0.1 * 0.2 * 5)
    assert singular.min() > 0.6 and singular.max() < 1.3


@pytest.mark.parametrize(("optimizer", "usual"), [("adam", 0.9), ("muon", 0.95)])
def test_momentum_is_used_by_every_optimizer_and_0_is_its_usual_one(optimizer, usual, points):
    config = {"input": {"source": "points.npz"}, "layers": LINEAR, "train": {"epochs": 3, "optimizer": optimizer}}
    unset, typed, other = (weights(runner.run(config, [f"train.momentum={m}", *QUICK]).dir) for m in (0, usual, 0.5))
    assert unset == typed != other


def test_training_metrics_count_each_example_once_on_shards_that_repeat_some(monkeypatch):
    config = NET | {"layers": [{"type": "dense", "units": 10}], "train": {"epochs": 1, "batch_size": 33}}
    alone = history(runner.run(config, ["lowering=plain"]).dir)[0]
    monkeypatch.setattr(Stack, "shards", lambda stack, batch: Shards(tuple(jax.devices()[:2]), batch))
    sharded = history(runner.run(config, ["lowering=plain"]).dir)[0]
    assert (sharded["accuracy"], sharded["f1"]) == (alone["accuracy"], alone["f1"])


def test_16_bit_training_keeps_float32_weights():
    result = runner.run(NET, ["dtype=bfloat16"])
    assert result.record["metrics"]["test_accuracy"] > 0.85
    assert load_file(result.dir / "weights.safetensors")["conv1.weight"].dtype == np.float32


def test_seeds_and_rates_share_one_compiled_step():
    rows = runner.run(NET, ["seed=0,1", "train.lr=0.01,0.02", "train.epochs=1"], multirun=True).rows
    assert [row["train_compile_ms"] > 0 for row in rows] == [True, False, False, False]
    assert len({row["loss"] for row in rows}) == 4


def test_early_stopping_keeps_the_best_epoch():
    result = runner.run(NET, ["train.epochs=200", "train.patience=2"])
    accuracies, metrics = [line["val_accuracy"] for line in history(result.dir)], result.record["metrics"]
    assert metrics["kept_epoch"] == np.argmax(accuracies) + 1 == len(accuracies) - 2
    assert weights(result.dir) == weights(runner.run(NET, [f"train.epochs={metrics['kept_epoch']}"]).dir)


def test_a_killed_run_resumes_to_the_same_weights():
    train = {"epochs": 40, "batch_size": 32, "lr": 0.01, "schedule": "one_cycle", "augment": {"shift": 1, "flip": True}}
    write_config("experiment/net", NET | {"train": train})
    undisturbed = folder_of(cli("+experiment=net", "out=undisturbed"))
    process = start("+experiment=net")
    folder = wait_for(lambda: next(Path("outputs").glob("*/*/metrics.jsonl"), None)).parent
    process.kill()
    process.wait()
    first_lines = history(folder)
    process = start("resume", folder)
    wait_for(lambda: len(history(folder)) > len(first_lines) + 1)
    process.send_signal(signal.SIGINT)
    assert f"resume {folder}" in process.communicate()[1]
    assert record_of(folder)["status"] == "interrupted" and len(history(folder)) < 40
    cli("resume", folder)
    assert weights(folder) == weights(undisturbed) and history(folder)[: len(first_lines)] == first_lines
    assert history(folder, "steps.jsonl") == history(undisturbed, "steps.jsonl") != []
    assert "nothing to resume" in cli("resume", folder).stdout
    assert "rerun     identical" in cli("rerun", folder).stdout


def test_a_diverged_loss_names_the_step(points):
    config = {
        "input": {"source": "points.npz"},
        "layers": LINEAR * 2,
        "train": {"epochs": 9, "optimizer": "sgd", "lr": 1e30},
    }
    with pytest.raises(runner.RunError, match=r"diverged at step 2 \(epoch 2\)"):
        runner.run(config)
    assert runner.load_results("outputs")[0]["status"] == "failed"


def test_what_cannot_be_trained_is_refused_before_training(points):
    write_config("experiment/net", NET)
    np.savez("from_one.npz", x=points[0].reshape(12, 2, 2, 1), y=points[1] + 1)
    one_based = refusal("+experiment=net", "input.source=from_one.npz", "layers=[{type:dense,units:3}]")
    assert "labels 0 to 2" in one_based and "from 1 to 3" in one_based
    assert "final softmax" in refusal("+experiment=net", "layers=[{type:dense,units:10},{type:softmax}]")
    assert "one score per class" in refusal("+experiment=net", "~layers.5")
    assert "labelled input" in refusal("+experiment=net", "input.source=sample")
    assert "no layer has weights" in refusal("+experiment=net", "layers=[{type:flatten}]")
    assert "validation" in refusal("+experiment=net", "train.validation=0", "train.patience=2")
    assert not Path("outputs").exists()


BEHIND_SOFTMAX = [
    [{"type": "flatten"}],
    [{"type": "dropout"}, {"type": "activation", "fn": "identity"}],
    [{"type": "dense", "units": 3, "enabled": False}],
    [{"type": "block", "layers": [{"type": "activation", "fn": "relu"}]}],
]


@pytest.mark.parametrize("tail", BEHIND_SOFTMAX)
def test_a_softmax_behind_other_layers_is_never_applied_twice(tail, points):
    config = {"input": {"source": "points.npz"}, "layers": [*LINEAR, {"type": "softmax"}, *tail]}
    with pytest.raises(runner.ConfigError, match=r"softmax1\): remove the final softmax"):
        runner.run(config, ["train.epochs=1"])
    result = runner.run(config, ["input.classes=[a,b,c]", *QUICK])
    likeliest = [float(row["probability_1"]) for row in rows_of(result.dir / "predictions.csv")]
    assert likeliest == pytest.approx(result.output.max(1), abs=1e-6)
    expected = -np.log(result.output[np.arange(6), points[1][:6]]).mean()
    assert result.record["metrics"]["test_loss"] == pytest.approx(expected, rel=1e-5)


def test_batchnorm_is_refused_only_where_it_would_see_one_value(points):
    config = {"input": {"source": "points.npz"}, "train": {"epochs": 1, "batch_size": 1}}
    for first in (LINEAR[0], {"type": "global_pool"}, {"type": "pool"}):
        with pytest.raises(runner.ConfigError, match=r"batchnorm1.*train\.batch_size"):
            runner.run(config | {"layers": [first, {"type": "batchnorm"}, *LINEAR]})
    assert runner.run(config | {"layers": [{"type": "batchnorm"}, *LINEAR]}, QUICK).record["status"] == "completed"


def test_schedules():
    assert [rate_share("cosine", step, 4) for step in (0, 2)] == pytest.approx([1, 0.5])
    assert [rate_share("linear", step, 4) for step in range(4)] == [1, 0.75, 0.5, 0.25]
    assert [rate_share("one_cycle", step, 8) for step in (0, 1, 2, 5)] == [0.5, 1, 1, 0.5]


def augmented(examples, settings, rng):
    return moved(examples, Augmenter(settings, examples.shape[1:-1]).draw(len(examples), rng, lambda: rng).of_values)


def test_augmentation_draws_every_flip_and_shift_and_nothing_else():
    image = np.arange(30.0).reshape(1, 5, 3, 2)
    found = augmented(image.repeat(400, 0), Augment(flip=True, shift=1), np.random.default_rng(0))
    moves = [
        (np.clip(np.arange(5) + dy, 0, 4), np.clip(np.arange(3) + dx, 0, 2)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)
    ]
    expected = {side[rows][:, columns].tobytes() for side in (image[0], image[0, :, ::-1]) for rows, columns in moves}
    assert {example.tobytes() for example in found} == expected


@pytest.mark.parametrize("sizes", [(5,), (3, 2, 4)])
def test_signals_and_volumes_are_shifted_along_every_axis(sizes):
    example = np.arange(2.0 * np.prod(sizes)).reshape(1, *sizes, 2)
    found = augmented(example.repeat(400, 0), Augment(shift=1), np.random.default_rng(0))
    expected = {
        example[0][
            np.ix_(*(np.clip(np.arange(size) + by - 1, 0, size - 1) for size, by in zip(sizes, move, strict=True)))
        ].tobytes()
        for move in np.ndindex(*[3] * len(sizes))
    }
    assert {one.tobytes() for one in found} == expected


def test_the_tuned_step_moves_the_weights_as_stock_lax_does():
    """Gradient tests compile in the usual way; this goes through the step's own compiler options and two devices."""
    layers = [
        {"type": "conv", "filters": 16, "size": 3, "mode": "same"},
        {"type": "activation", "fn": "tanh"},
        {"type": "conv", "filters": 32, "size": 3, "mode": "same", "bias": False},
        {"type": "pool"},
        {"type": "batchnorm"},
        {"type": "dense", "units": 10},
    ]
    train = {"epochs": 1, "batch_size": 128, "optimizer": "sgd", "lr": 1, "validation": 0}
    # Noise has no equal windows, among which Winograd's rounding would pick another maximum.
    x, y = np.random.default_rng(0).random((128, 16, 16, 1)), np.arange(128) % 10
    np.savez("noise.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    config = NET | {"input": {"source": "noise.npz"}, "layers": layers, "train": train, "device": "cpu"}
    stack = runner.build(layers, (128, 16, 16, 1), device="cpu")
    assert "winograd" in stack.lowerings(128, train=True).values()
    tuned, plain = (
        load_file(runner.run(config, [f"lowering={how}"]).dir / "weights.safetensors") for how in ("auto", "plain")
    )
    for key, initial in stack.params.items():
        np.testing.assert_allclose(tuned[key], plain[key], atol=1e-3 * np.abs(plain[key] - initial).max(), rtol=0)


def test_too_few_steps_for_batchnorm_to_settle_are_pointed_out():
    layers = "layers=[{type:conv,filters:2,size:3},{type:batchnorm},{type:dense,units:10}]"
    command = ["input.source=digits", layers, "train.batch_size=128", "--dry-run"]
    assert "after 10 steps, batchnorm's running statistics will still be 35%" in cli(*command, "train.epochs=1").stdout
    assert "running statistics" not in cli(*command, "train.epochs=3").stdout
