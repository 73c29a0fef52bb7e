"""Frozen layers and new heads. test_objectives.py has their steps against PyTorch."""

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import runner
from runner.graph.expansion import expand
from runner.graph.frozen import differentiated, split_backbone
from runner.graph.nodes import infer_shapes
from runner.training import feed

CONV, NORM, RELU = (
    {"type": "conv", "filters": 8, "size": 3, "mode": "same"},
    {"type": "batchnorm"},
    {"type": "activation", "fn": "relu"},
)
LAYERS = [
    {"type": "block", "name": "body", "layers": [CONV, NORM, RELU]},
    {"type": "residual", "name": "top", "layers": [CONV, NORM]},
    {"type": "dense", "name": "head", "units": "classes"},
]
NET = {"input": {"source": "digits", "limit": 200}, "layers": LAYERS, "timing": {"repeats": 0}}
NET["train"] = {"epochs": 2, "batch_size": 32, "lr": 0.01, "optimizer": "adamw", "weight_decay": 0.1}


def tensors(result):
    return load_file(result.dir / "weights.safetensors")


def nodes_with(layers, **sets):
    return infer_shapes(expand(layers, [sets], classes=2).links, (8, 8, 1))


def test_the_nearest_setting_holds_and_nothing_below_the_first_learner_is_differentiated():
    nodes = nodes_with(LAYERS, **{"body.frozen": True, "top.frozen": True, "top.batchnorm1.frozen": False})
    assert differentiated(nodes) == {"top.batchnorm1", "top", "head"}
    assert split_backbone(nodes).features == ["top.conv1", "body.activation1"]
    dropped = nodes_with([{"type": "block", "frozen": True, "layers": [CONV, {"type": "dropout"}, CONV]}, LAYERS[2]])
    assert [node.name for node in split_backbone(dropped).backbone] == ["conv1"] and differentiated(dropped) == {"head"}


def test_the_start_of_a_dotted_name_freezes_like_a_block():
    layers = [CONV | {"name": "a.b.c"}, RELU | {"name": "a.b.relu"}, CONV | {"name": "a.d.c"}, CONV | {"name": "ab"}]
    nodes = nodes_with(layers, **{"a.d.frozen": False, "a.frozen": True})
    assert [node.name for node in nodes if node.learns] == ["a.d.c", "ab"]


def test_a_new_head_learns_on_a_trained_backbone_that_stays_as_it_was():
    first = runner.run(NET)
    assert yaml.safe_load((first.dir / "config.yaml").read_text())["layers"][-1]["units"] == 10
    x = np.random.default_rng(0).random((30, 8, 8))
    np.savez("three.npz", x=x, y=np.array(list("abc") * 10))
    tuning = [f"weights={first.dir}", "+set.body.frozen=true", "+set.top.lr_scale=0"]
    tuned = runner.run(NET, [*tuning, "input.source=three.npz", "weights_strict=false"])
    before, after = tensors(first), tensors(tuned)
    changed = {key for key in before if before[key].tobytes() != after[key].tobytes()}
    statistics = {f"top.batchnorm1.{key}" for key in ("running_mean", "running_var", "num_batches_tracked")}
    assert changed == {"head.weight", "head.bias", *statistics} and after["head.bias"].shape == (3,)
    assert tuned.record["settings"]["body.frozen"] is True
    # The file does not freeze anything, and its head is as large as the run's, whatever the input's classes.
    again = runner.run(NET, ["train.epochs=0", f"weights={tuned.dir}"])
    assert again.output.shape[1] == 3 and again.record["weights"]["differences"] == []


@pytest.mark.parametrize("between", [[], [{"type": "dropout"}]])
def test_kept_features_train_as_fresh_ones_do(between, monkeypatch):
    config, computed, compute = NET | {"layers": [LAYERS[0], *between, *LAYERS[1:]]}, [], feed.Feed._compute
    frozen = ["+set.body.frozen=true", "+set.top.frozen=true"]
    monkeypatch.setattr(feed.Feed, "_compute", lambda *given: computed.append(given[2]) or compute(*given))
    kept = runner.run(config, frozen)
    runner.run(config, [*frozen, "train.augment=flip"])
    monkeypatch.setattr(feed, "_KEPT_BYTES", 0)
    fresh = runner.run(config, frozen)
    assert computed == ["train", "validation", "validation"]
    np.testing.assert_allclose(tensors(kept)["head.weight"], tensors(fresh)["head.weight"], atol=1e-4)
    assert kept.record["metrics"]["val_loss"] == pytest.approx(fresh.record["metrics"]["val_loss"], rel=1e-3)


def test_jobs_share_features_only_where_their_backbones_are_equal():
    frozen = ["+set.body.frozen=true", "+set.top.frozen=true"]
    rows = runner.run(NET, [*frozen, "seed=0,1"], multirun=True).rows
    assert rows[1]["loss"] == runner.run(NET, [*frozen, "seed=1"]).record["metrics"]["loss"]


class Gain(runner.Layer):
    def weights(self, shape):
        ones = lambda rng, size: np.ones(size, np.float32)  # noqa: E731
        return {"weight": runner.Weight(shape[-1:], ones), "steps": runner.Weight((), ones, trainable=False)}

    def apply(self, x, scope):
        if scope.train:
            scope.updates["steps"] = scope.weights["steps"] + 1
        return x * scope.weights["weight"]


def test_a_users_layer_can_be_frozen():
    gain = {"type": "test_fine_tuning.Gain"}
    saved = tensors(runner.run(NET | {"layers": [gain, gain | {"frozen": True}, LAYERS[2]]}))
    assert saved["gain1.weight"] != 1 != saved["gain1.steps"] and saved["gain2.weight"] == 1 == saved["gain2.steps"]


def test_classes_need_something_to_count():
    with pytest.raises(runner.ConfigError, match=r"head\): the input has no labels"):
        runner.run(NET, ["input.source=sample", "train.epochs=0"])
    with pytest.raises(runner.ConfigError, match="no data to count classes from"):
        runner.build(LAYERS, (1, 8, 8, 1))
