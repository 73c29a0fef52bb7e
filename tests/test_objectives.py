"""Each loss against PyTorch, and each metric against scikit-learn or scikit-image."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import cli, folder_of, record_of, refusal, rows_of, write_config
from PIL import Image
from safetensors.numpy import load_file

import runner
from runner.training.checkpoint import Checkpoint

torch = pytest.importorskip("torch")
scores = pytest.importorskip("sklearn.metrics")
functional = torch.nn.functional

COUNT, SIDE = 12, 6
BODY = [
    {"type": "conv", "name": "stem", "filters": 4, "size": 3, "mode": "same"},
    {"type": "activation", "name": "skip", "fn": "tanh"},
    {"type": "conv", "name": "middle", "filters": 4, "size": 3, "mode": "same"},
    {"type": "batchnorm", "name": "norm"},
    {"type": "add", "from": ["norm", "skip"]},
    {"type": "activation", "fn": "relu"},
]
FLAT = {"type": "dense", "name": "head", "units": "classes"}
PER_CELL = {"type": "conv", "name": "head", "filters": "classes", "size": 1}
OWN_LOSS = (
    "import jax.numpy as jnp\n\ndef log_cosh(outputs, targets):\n    return jnp.log(jnp.cosh(outputs - targets))\n"
)


def targets_of(kind):
    rng = np.random.default_rng(1)
    cells = (COUNT, SIDE, SIDE)
    return {
        "classes": np.array([0, 1, 2, 0, 1, 2, 0, 0, 0, 1, 0, 0]),
        "two_classes": np.arange(COUNT) % 3 // 2,
        "mask": rng.choice(np.array([0, 1, 2, 255], np.uint8), cells, p=[0.5, 0.2, 0.1, 0.2]),
        "binary_mask": (rng.random(cells) < 0.3).astype(np.uint8),
        "multilabel": (rng.random((COUNT, 3)) < 0.4).astype(np.uint8),
        "numbers": rng.normal(size=(COUNT, 2)),
        "image": rng.random((*cells, 2)),
    }[kind]


def experiment(kind, *, outputs="classes", **train):
    """Its test split is its training split, and each epoch is one step on all of it."""
    x, y = np.random.default_rng(0).normal(size=(COUNT, SIDE, SIDE, 2)), targets_of(kind)
    np.savez(f"{kind}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    head = PER_CELL | {"filters": outputs} if y.ndim > 2 else FLAT | {"units": outputs}
    train = {"epochs": 3, "lr": 0.05, "validation": 0} | train
    return {"input": {"source": f"{kind}.npz"}, "layers": [*BODY, head], "train": train, "timing": {"repeats": 0}}


@pytest.fixture
def own_loss(monkeypatch):
    Path("own_losses.py").write_text(OWN_LOSS)
    monkeypatch.syspath_prepend(Path.cwd())


class Net(torch.nn.Module):
    def __init__(self, outputs, per_cell):
        super().__init__()
        self.stem, self.middle = torch.nn.Conv2d(2, 4, 3, padding=1), torch.nn.Conv2d(4, 4, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(4)
        self.head = torch.nn.Conv2d(4, outputs, 1) if per_cell else torch.nn.Linear(4 * SIDE**2, outputs)

    def forward(self, x):
        skip = self.stem(x).tanh()
        x = (self.norm(self.middle(skip)) + skip).relu()
        return self.head(x.flatten(1)) if isinstance(self.head, torch.nn.Linear) else self.head(x).movedim(1, -1)


def weighted_cross_entropy(out, y):
    counts = torch.bincount(y[y != 255].long()).double()
    options = {"weight": counts.sum() / (3 * counts), "ignore_index": 255, "label_smoothing": 0.1}
    return functional.cross_entropy(out.movedim(-1, 1), y.long(), **options)


def weighted_bce(out, y):
    y = y.double().reshape(out.shape)
    positives = y.reshape(-1, y.shape[-1]).mean(0)
    return functional.binary_cross_entropy_with_logits(out, y, pos_weight=(1 - positives) / positives)


def reference_scores(kind, out, y):
    if kind in ("numbers", "image"):
        return {"rmse": scores.root_mean_squared_error(y.ravel(), out.ravel()), "mae": np.abs(out - y).mean()}
    if kind == "multilabel":
        return {"accuracy": scores.accuracy_score(y, out > 0), "f1": scores.f1_score(y, out > 0, average="macro")}
    found, average = (out[..., 0] > 0, "binary") if kind == "binary_mask" else (out.argmax(-1), "macro")
    pair = y[y != 255], found[y != 255]
    return {"accuracy": scores.accuracy_score(*pair), "f1": scores.f1_score(*pair, average=average)}


BALANCED = {"class_weights": "balanced"}
LOSSES = {
    "cross_entropy": ("classes", 3, BALANCED | {"label_smoothing": 0.1}, weighted_cross_entropy),
    "per_cell": ("mask", 3, BALANCED | {"label_smoothing": 0.1}, weighted_cross_entropy),
    "bce": ("multilabel", 3, BALANCED | {"loss": "bce"}, weighted_bce),
    "bce_mask": ("binary_mask", 1, BALANCED | {"loss": "bce"}, weighted_bce),
    "mse": ("image", 2, {}, functional.mse_loss),
    "l1": ("numbers", 2, {"loss": "l1"}, functional.l1_loss),
    "own": ("numbers", 2, {"loss": "own_losses.log_cosh"}, lambda out, y: (out - y).cosh().log().mean()),
}
# By layer: its share of the learning rate, or None if it is frozen.
TUNINGS = {"whole": {}, "backbone": {"stem": None, "norm": None, "middle": 0.5}}


@pytest.mark.parametrize(
    ("loss", "tuning"),
    [*((loss, tuning) for loss in LOSSES for tuning in TUNINGS.values()), ("mse", {"middle": None, "norm": None})],
    ids=str,
)
def test_three_steps_match_pytorch(loss, tuning, own_loss):
    kind, outputs, train, reference = LOSSES[loss]
    clip = 0.1 if tuning else None
    config = experiment(kind, outputs=outputs, optimizer="sgd", momentum=0.5, weight_decay=0.1, clip=clip, **train)
    config["set"] = {name: {"frozen": True} if rate is None else {"lr_scale": rate} for name, rate in tuning.items()}
    result = runner.run(config, ["dtype=float64", "train.warmup=2"])

    stack = runner.build(config["layers"], (1, SIDE, SIDE, 2), dtype="float64")
    initial = {key: np.array(value) for key, value in (stack.params | stack.state).items()}
    x, y = (torch.from_numpy(np.load(f"{kind}.npz")[key]) for key in ("x_train", "y_train"))
    net = Net(outputs, y.ndim > 2).double()
    net.load_state_dict({key: torch.from_numpy(value) for key, value in initial.items()})
    groups = []
    for name, module in net.named_children():
        rate = tuning.get(name, 1)
        module.train(rate is not None).requires_grad_(rate is not None)
        groups += [
            {"params": [p], "lr": 0.05 * rate, "weight_decay": 0.1 * (p.ndim > 1)} for p in module.parameters() if rate
        ]
    optimizer, losses, seen = torch.optim.SGD(groups, momentum=0.5), [], []
    warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 2, 1))
    for _ in range(3):
        optimizer.zero_grad()
        (value := reference(out := net(x.movedim(-1, 1)), y)).backward()
        seen.append(reference_scores(kind, out.detach().numpy(), y.numpy()))
        assert not clip or torch.nn.utils.clip_grad_norm_(net.parameters(), clip) > clip
        optimizer.step()
        warmup.step()
        losses.append(value.item())

    saved = load_file(result.dir / "weights.safetensors")
    for key, expected in net.state_dict().items():
        np.testing.assert_allclose(saved[key], expected, atol=1e-9, err_msg=key)
        assert tuning.get(key.partition(".")[0], 1) or np.array_equal(saved[key], initial[key])
    lines = (result.dir / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["loss"] for line in lines] == pytest.approx(losses, rel=1e-7)
    for line, expected in zip(map(json.loads, lines), seen, strict=True):
        assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-7)
    assert sum(layer["params"] for layer in result.record["layers"]) == sum(p.numel() for p in net.parameters())


def figures(kind, **options):
    """Streamed in batches of 5. Also checks that the weights give the same figures and predictions again."""
    config = experiment(kind, **options)
    result = runner.run(config, ["input.batch_size=5"])
    metrics = {key.removeprefix("test_"): value for key, value in result.record["metrics"].items()}
    again = runner.run(config | {"train": {}}, [f"weights={result.dir}"])
    for other in (again, runner.load(result.dir).predict(f"{kind}.npz")):
        assert np.array_equal(other.predictions, result.predictions) or other.predictions.dtype.kind == "f"
        tested = {key: value for key, value in other.record["metrics"].items() if key.startswith("test_")}
        assert "test_loss" in tested and tested == pytest.approx({key: metrics[key[5:]] for key in tested}, rel=1e-4)
    return result, metrics, targets_of(kind)


def test_classes_are_scored_as_scikit_learn_does():
    result, metrics, y = figures("classes", lr=1e-3)
    assert metrics["accuracy"] == scores.accuracy_score(y, found := result.output.argmax(1)) < 1
    assert metrics["f1"] == pytest.approx(scores.f1_score(y, found, average="macro"))
    assert metrics["loss"] == pytest.approx(scores.log_loss(y, result.probabilities))


def test_one_output_tells_two_classes_apart():
    result, metrics, y = figures("two_classes", outputs=1, lr=1e-3)
    found = (result.output[:, 0] > 0).astype(int)
    assert result.classes == list(map(str, found)) and 0 < found.mean() < 1
    assert metrics["f1"] == pytest.approx(scores.f1_score(y, found))
    assert metrics["loss"] == pytest.approx(scores.log_loss(y, 1 / (1 + np.exp(-result.output[:, 0]))), rel=1e-5)


@pytest.mark.parametrize(("kind", "outputs"), [("mask", "classes"), ("binary_mask", 1)])
def test_masks_are_scored_without_ignored_cells_and_saved_as_class_numbers(kind, outputs):
    result, metrics, y = figures(kind, outputs=outputs)
    masks = result.output.argmax(-1) if kind == "mask" else result.output[..., 0] > 0
    wanted, found = y[y != 255], masks[y != 255]
    assert metrics["miou"] == pytest.approx(scores.jaccard_score(wanted, found, average="macro"))
    assert metrics["f1"] == pytest.approx(
        scores.f1_score(wanted, found, average="macro" if kind == "mask" else "binary")
    )
    assert metrics["accuracy"] == pytest.approx(scores.accuracy_score(wanted, found))
    assert metrics["confusion_matrix"] == scores.confusion_matrix(wanted, found).tolist()
    assert np.array_equal(np.load(result.dir / "masks.npy"), masks)
    assert np.array_equal([Image.open(path) for path in sorted((result.dir / "masks").iterdir())], masks)


def test_rows_of_labels_are_scored_as_scikit_learn_does():
    result, metrics, y = figures("multilabel", loss="bce", lr=3e-3)
    assert metrics["f1"] == pytest.approx(scores.f1_score(y, found := result.output > 0, average="macro"))
    assert metrics["accuracy"] == pytest.approx(scores.accuracy_score(y, found))
    rows = rows_of(result.dir / "predictions.csv")
    assert [row["predicted"] for row in rows] == [";".join(map(str, np.flatnonzero(row))) for row in found]
    assert [float(row["probability_2"]) for row in rows] == pytest.approx(
        1 / (1 + np.exp(-result.output[:, 2])), abs=1e-6
    )


def test_numbers_are_scored_as_scikit_learn_does():
    result, metrics, y = figures("numbers", loss="l1")
    assert metrics["mae"] == pytest.approx(scores.mean_absolute_error(y, result.output)) == metrics["loss"]
    assert metrics["rmse"] == pytest.approx(scores.root_mean_squared_error(y.ravel(), result.output.ravel()))
    rows = rows_of(result.dir / "predictions.csv")
    assert np.array_equal(np.float32([[row["prediction_0"], row["prediction_1"]] for row in rows]), result.output)
    assert [float(row["target_1"]) for row in rows] == pytest.approx(y[:, 1])


def test_psnr_is_the_mean_of_scikit_images():
    psnr = pytest.importorskip("skimage.metrics").peak_signal_noise_ratio
    result, metrics, y = figures("image")
    assert metrics["psnr"] == pytest.approx(np.mean(list(map(psnr, y, result.output.astype(float)))), rel=1e-5)


def test_columns_of_targets_are_matched_by_name():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 2))
    for name, header, y in (("ab", "a,b", x * [1, 5]), ("ba", "b,a", (x * [1, 5])[:, ::-1])):
        np.savetxt(f"{name}.csv", np.hstack([x, y]), delimiter=",", header=f"u,v,{header}", comments="")
    settings = {"source": "ab.csv", "label_column": ["a", "b"], "layout": "nw"}
    trained = runner.run({"input": settings, "layers": [FLAT], "train": {"epochs": 2}, "timing": {"repeats": 0}})
    swapped = runner.load(trained.dir).predict("ba.csv", ["input.label_column=[b,a]"])
    assert swapped.record["metrics"]["test_rmse"] == pytest.approx(trained.record["metrics"]["test_rmse"], rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_that_is_cut_off_resumes_to_the_same_weights(loss, own_loss, monkeypatch):
    from runner.cli.main import main

    kind, outputs, train, _ = LOSSES[loss]
    config = experiment(kind, outputs=outputs, batch_size=4, epochs=4, warmup=1, clip=1, **train)
    config["train"] |= {"validation": 0.25, "patience": 9, "augment": {"mixup": loss in ("per_cell", "bce")}}
    config["set"] = {"stem.frozen": True}
    whole, save = runner.run(config, ["out=whole"]), Checkpoint.save

    def save_and_stop(self, folder):
        save(self, folder)
        if len(self.history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        runner.run(config)
    [folder] = Path("outputs").glob("*/*")
    assert main(["resume", str(folder), "--allow-import"]) == 0
    assert (folder / "weights.safetensors").read_bytes() == (whole.dir / "weights.safetensors").read_bytes()
    assert "epoch 1:" not in (folder / "run.log").read_text().rpartition("started")[2]


SIGMOID = {"type": "activation", "fn": "sigmoid"}


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("numbers", {"layers": [FLAT | {"units": 3}]}, r"head\): it gives 3, but each target is 2"),
        ("image", {"layers": [PER_CELL | {"size": 3}]}, "gives 4x4x2, but each target is 6x6x2; keep the size"),
        ("mask", {"layers": [FLAT]}, "masks of 6x6 need a score per class for each cell"),
        ("mask", {"layers": [PER_CELL | {"filters": 2}]}, "give it 3 outputs"),
        ("mask", {"layers": [PER_CELL, {"type": "softmax"}]}, "remove the final softmax"),
        ("multilabel", {"layers": [FLAT, SIGMOID], "loss": "bce"}, "remove the final sigmoid"),
        ("numbers", {"loss": "cross_entropy"}, "cross_entropy"),
        ("numbers", {"loss": "bce"}, "bce"),
        ("numbers", {"loss": "hinge"}, "train.loss: .*hinge.* is not valid"),
        ("numbers", {"loss": "own_losses.nothing"}, "train.loss: cannot import"),
        ("numbers", {"loss": "own_losses.log_cosh", "layers": [FLAT | {"units": 3}]}, "fails on outputs of 7x3"),
        ("numbers", {"label_smoothing": 0.1}, "does not apply to the loss mse"),
        ("classes", {"class_weights": [1, 2]}, "2 entries, but the last layer has 3"),
        ("classes", {"layers": [FLAT | {"frozen": True}]}, r"\+set.head.frozen=false"),
        ("classes", {"layers": [SIGMOID | {"frozen": True}, FLAT]}, "unknown key frozen"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_runs(kind, changes, message, own_loss):
    config = experiment(kind, **{key: value for key, value in changes.items() if key != "layers"})
    with pytest.raises(runner.ConfigError, match=message):
        runner.run(config | {"layers": changes.get("layers", config["layers"])})
    assert not Path("outputs").exists()


def test_a_missing_target_exits_2():
    assert "input.target" in refusal("+experiment=denoise", "input.source=sample", "input.target=null")
    assert "gone.png" in refusal("+experiment=denoise", "input.source=sample", "input.target=gone.png")
    assert not Path("outputs").exists()


def test_a_folder_imports_its_loss_only_if_allowed(own_loss):
    write_config("experiment/own", experiment("numbers", loss="own_losses.log_cosh"))
    folder = folder_of(cli("+experiment=own"))
    assert len(record_of(folder)["env"]["layer_code"]["own_losses.log_cosh"]) == 64
    assert "--allow-import" in refusal("rerun", folder)
    Path("own_losses.py").write_text("raise SystemExit('imported')")
    metrics = record_of(folder_of(cli("predict", folder, "numbers.npz")))["metrics"]
    assert "test_loss" not in metrics and metrics["test_mae"] == record_of(folder)["metrics"]["test_mae"]


def test_search_and_tables_follow_the_objective():
    pytest.importorskip("optuna")
    config = experiment("numbers", validation=0.25)
    write_config("experiment/fit", config | {"sweep": {"search": {"trials": 2, "space": {"train.lr": [0.001, 0.1]}}}})
    assert "minimize val_rmse" in cli("+experiment=fit", "--dry-run").stdout
    done = cli("+experiment=fit")
    best = min(rows_of(folder_of(done) / "results.csv"), key=lambda row: float(row["val_rmse"]))
    assert f"job {best['job']}, val_rmse" in done.stdout and "test_rmse" in cli("compare", folder_of(done)).stdout
    assert runner.load(folder_of(done) / "0").predict("numbers.npz").predictions.shape == (COUNT, 2)
