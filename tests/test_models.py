"""A trained run as a model: `predict`, `runner.load` and `weights=RUN`."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import cli, folder_of, record_of, refusal, rows_of, write_config
from PIL import Image
from safetensors.numpy import load_file

import runner
from runner.config.composition import Library
from runner.sweep.request import Request

COLOURS = {"blue": (20, 40, 230), "green": (30, 200, 40), "red": (220, 30, 30)}
ROWS = {"a": 0, "b": 1, "c": 2}
TRAIN = {"epochs": 12, "batch_size": 8, "lr": 0.03}
LAYERS = [
    {"type": "conv", "filters": 2, "size": 1},
    {"type": "activation", "fn": "${vars.fn}"},
    {"type": "pool", "size": [1, 2]},
    {"type": "dense", "units": 3},
]
NET = {"input": {"source": "d"}, "layers": LAYERS, "vars": {"fn": "relu"}, "timing": {"repeats": 0}}
TRAINED_WITH = ["vars.fn=tanh", "set.pool.kind=avg", "input.mean=0.3", "input.std=0.5"]


def stripes(rows, seed):
    """6x6 noise, with one bright row in each example."""
    x = np.random.default_rng(seed).integers(0, 60, (len(rows), 6, 6), np.uint8)
    x[np.arange(len(rows)), rows] = 250
    return x


def folders(root, rows, count=3, seed=1):
    for name, row in rows.items():
        Path(root, name).mkdir(parents=True)
        for index, pixels in enumerate(stripes([row] * count, [seed, row])):
            Image.fromarray(pixels).save(Path(root, name, f"{name}{index}.png"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with contextlib.chdir(path := tmp_path_factory.mktemp("home")):
        folders("d", ROWS, count=10, seed=0)
        result = runner.run(NET | {"train": TRAIN}, TRAINED_WITH)
        assert result.record["metrics"]["test_accuracy"] == 1
        result.dir.rename("run")
    return path


@pytest.fixture
def run(home):
    """The trained run, moved, with its dataset as d."""
    shutil.copytree(home / "d", "d")
    return Path(shutil.copytree(home / "run", "moved")).absolute()


def evaluate(run, *overrides, **config):
    return runner.run(NET | config, [f"weights={run}", "vars.fn=tanh", "set.pool.kind=avg", *overrides])


def test_photos_go_through_training_and_come_out_of_predict_with_their_class_names():
    rng = np.random.default_rng(0)

    def photo(path, colour):
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(-20, 20, (*rng.integers(20, 40, 2), 3))
        Image.fromarray((noise + colour).astype(np.uint8)).save(path)

    for name, colour in COLOURS.items():
        photo(Path("elsewhere/new", f"{name}.jpg"), colour)
        for index in range(10):
            photo(Path("photos", name, f"{index}.jpg"), colour)
    settings = {"source": "photos", "resize": 8, "crop": 6, "mean": [0.4, 0.5, 0.6], "std": 0.2}
    write_config("experiment/net", NET | {"input": settings, "train": TRAIN})
    trained = cli("+experiment=net", "vars.fn=tanh")
    assert "3 classes: blue, green, red" in trained.stdout and "train 22" in trained.stdout
    assert record_of(folder_of(trained))["data"]["splits"]["test"]["examples"] == 6
    folder_of(trained).rename("elsewhere/model")
    shutil.rmtree("photos")
    with contextlib.chdir("elsewhere"):
        shutil.rmtree("model/files")
        predicted = folder_of(cli("predict", "model", "new"))
        rows = rows_of(predicted / "predictions.csv")
        assert [(row["input"], row["class_1"]) for row in rows] == [(name, name) for name in COLOURS]
        assert np.load(predicted / "output.npy").shape == (3, 3)
        model = runner.load("model")
        assert model.classes == list(COLOURS) and model.input_shape == (6, 6, 3)
        with Image.open("new/red.jpg") as red:
            for source in (red, np.asarray(red), np.asarray(red).transpose(2, 0, 1), np.asarray(red) / 255):
                np.testing.assert_allclose(
                    model.predict(source).output, np.load(predicted / "output.npy")[2:], atol=1e-4
                )
            red.convert("L").save("grey.png")
            red.convert("L").convert("RGB").save("grey_as_rgb.png")
            expected = model.predict("grey_as_rgb.png").output
            for source in ("grey.png", np.asarray(red.convert("L"))):
                np.testing.assert_allclose(model.predict(source).output, expected, atol=1e-4)
        shutil.rmtree("model")
        again = cli("rerun", predicted)
        assert "rerun     identical" in again.stdout and rows_of(folder_of(again) / "predictions.csv") == rows


def test_predictions_are_the_trained_function_worked_by_hand(run):
    x, w = stripes([2, 0, 1, 1], 5), load_file(run / "weights.safetensors")
    hidden = np.tanh(((x / 255 - 0.3) / 0.5)[:, None] * w["conv1.weight"][:, 0] + w["conv1.bias"][:, None, None])
    scores = hidden.reshape(4, 2, 6, 3, 2).mean(-1).reshape(4, -1) @ w["dense1.weight"].T + w["dense1.bias"]
    model = runner.load(run)
    colour = x[..., None].repeat(3, -1)
    np.savetxt("rows.csv", x.reshape(4, -1) / 255, delimiter=",")
    for source in (x, x[..., None], x[:, None], x / 255, x.astype(np.uint16) * 257, colour, list(x), "rows.csv"):
        result = model.predict(source)
        np.testing.assert_allclose(result.output, scores, atol=1e-4)
    assert result.classes == list("cabb")
    np.testing.assert_allclose(result.probabilities, np.exp(scores) / np.exp(scores).sum(1, keepdims=True), atol=1e-5)
    assert model.predict(x[0]).classes == model.predict(colour[0]).classes == ["c"]
    assert runner.load(result.dir).predict(x).classes == list("cabb")


def test_an_output_of_nan_names_no_class(run):
    x = stripes([0, 0], 5) / 255
    x[0, 0, 0] = np.nan
    np.savez("holed.npz", x=x, y=["a", "a"])
    result = runner.load(run).predict("holed.npz")
    assert result.classes == [None, "a"] and result.record["metrics"]["test_accuracy"] == 0.5


def test_values_on_another_scale_are_refused_with_advice_that_works(run):
    model, x = runner.load(run), stripes([0, 1], 5)
    for wrong in (x.astype(np.float32), x.astype(np.int64), (x / 255 - 0.5) / 0.25):
        with pytest.raises(runner.ConfigError, match="pixels from 0 to 1"):
            model.predict(wrong)
    with pytest.raises(runner.ConfigError) as refused:
        model.predict(x.astype(float))
    advice = str(refused.value).split("'")[1::2]
    for settings, divided in ((advice, x.astype(float)), (["input.mean=0.2"], x / 255)):
        np.testing.assert_allclose(
            model.predict(x, settings).output, model.predict(divided, settings).output, atol=1e-4
        )
    np.testing.assert_allclose(model.predict(x.astype(float), advice).output, model.predict(x).output, atol=1e-4)


def test_a_model_of_raw_numbers_refuses_photos_until_they_are_scaled(run):
    labels = np.arange(30) % 3
    np.savez("raw.npz", x=stripes(labels, 2).astype(np.float32), y=np.array(list(ROWS))[labels])
    model = runner.load(
        runner.run(NET | {"train": TRAIN}, ["input.source=raw.npz", "input.std=255", "vars.fn=tanh"]).dir
    )
    assert model.predict(stripes([2, 1], 3)).classes == ["c", "b"]
    with pytest.raises(runner.ConfigError, match="values up to 250") as refused:
        model.predict("d/b")
    assert set(model.predict("d/b", str(refused.value).split("'")[1::2]).classes) == {"b"}


@pytest.mark.parametrize("size", [(40, 30), (3, 12), (6, 7), (1, 1)])
def test_a_wrong_size_is_named_with_the_key_that_mends_it(run, size):
    Image.new("RGB", size[::-1]).save("other.png")
    model = runner.load(run)
    with pytest.raises(
        runner.ConfigError, match=rf"6x6x1, and these are {size[0]}x{size[1]}x1; add 'input.resize=\[6,6\]'"
    ):
        model.predict("other.png")
    assert model.predict("other.png", ["input.resize=[6,6]"]).output.shape == (1, 3)


def test_labels_are_matched_by_name(run):
    assert set(evaluate(run, "input.source=d/c").classes) == {"c"}
    folders("two", {"B": 1, "a": 0})
    assert evaluate(run, "input.source=two").record["metrics"]["confusion_matrix"] == [[3, 0, 0], [0, 3, 0], [0, 0, 0]]
    folders("shifted", {"b": 1, "c": 2, "d": 5})
    result = runner.load(run).predict("shifted")
    rows, metrics = rows_of(result.dir / "predictions.csv"), result.record["metrics"]
    assert [row["label"] for row in rows] == list("bbbcccddd") and result.classes[:6] == list("bbbccc")
    assert (metrics["test_accuracy"], metrics["test_examples"]) == (1, 6)
    assert "no such class: d" in result.record["data"]["notes"][-1]
    folders("strangers", {"x": 0, "y": 1, "z": 2})
    assert "test_accuracy" not in evaluate(run, "input.source=strangers").record["metrics"]
    renamed = evaluate(run, "input.source=strangers", "input.classes=[x,y,z]")
    assert renamed.record["metrics"]["test_accuracy"] == 1 and renamed.classes == list("xxxyyyzzz")
    np.savez("numbered.npz", x=stripes([1, 0], 7), y=[1, 0])
    assert evaluate(run, "input.source=numbered.npz").record["metrics"]["test_accuracy"] == 1


@pytest.mark.parametrize("weights", ["", "weights.safetensors"])
def test_weights_bring_their_preprocessing_and_refuse_another_stack(run, weights):
    held_out = [row["input"] for row in rows_of(run / "predictions.csv")]
    result = evaluate(run / weights)
    rows = [row["input"] in held_out for row in rows_of(result.dir / "predictions.csv")]
    np.testing.assert_allclose(result.output[rows], np.load(run / "output.npy"), atol=1e-5)
    with pytest.raises(
        runner.ConfigError, match=r"activation1.fn is relu here and tanh in.*pool1.kind is max.*predict"
    ):
        runner.run(NET, [f"weights={run / weights}"])


@pytest.mark.parametrize(
    ("overrides", "unasked"),
    [
        (["vars.fn=tanh"], "pool1.kind"),
        (["set.activation.fn=gelu"], "pool1.kind"),
        (["~layers.1"], "pool1.kind"),
        (["set.pool.kind=l2"], "activation1.fn"),
        (["set.pool.kind=max", "set.activation1.fn=relu"], None),
        (["layers.2.kind=max", "vars.fn=relu"], None),
        (["layers.2={kind:l2}", "vars={fn:gelu}"], None),
        (["set.pool.kind=avg", "set.activation.enabled=false"], None),
        (["set.pool.kind=avg", "~layers.1"], None),
    ],
)
def test_only_a_difference_that_was_asked_for_passes(run, overrides, unasked):
    request = Request([f"weights={run}", *overrides], Library(), base=NET)
    with (
        pytest.raises(runner.ConfigError, match=f"trained: {unasked} is [^,]*run\\.")
        if unasked
        else contextlib.nullcontext()
    ):
        assert request.single().config["input"]["mean"] == [0.3]


def test_an_override_that_the_stack_needs_hides_no_other_difference(run):
    too_wide = [LAYERS[0] | {"size": 9}, *LAYERS[1:]]
    with pytest.raises(runner.ConfigError, match=r"trained: activation1\.fn is relu here and tanh in the run\."):
        runner.run(NET | {"layers": too_wide}, [f"weights={run}", "set.conv.size=1", "set.pool.kind=avg"])


def test_enabling_a_layer_does_not_ask_for_its_other_settings(run):
    layers = [*LAYERS[:2], LAYERS[2] | {"enabled": False}, LAYERS[3]]
    with pytest.raises(runner.ConfigError, match=r"trained: pool1\.kind is max here and avg in the run\."):
        runner.run(NET | {"layers": layers}, [f"weights={run}", "vars.fn=tanh", "set.pool.enabled=true"])


def test_preprocessing_in_a_file_must_agree_and_typed_preprocessing_wins(run):
    with pytest.raises(runner.ConfigError, match=r"input.mean is \[0.5\] here and \[0.3\] in the run"):
        evaluate(run, input={"source": "d", "mean": 0.5})
    same = evaluate(run, input={"source": "d", "mean": 0.3, "std": None})
    without = evaluate(run, "input={mean:null}", input={"source": "d", "mean": 0.5})
    assert without.record["input"]["mean"] - same.record["input"]["mean"] == pytest.approx(0.3 / 0.5)


def test_sweeps_and_build_hold_to_the_same_rule(run, caplog):
    write_config("experiment/net", NET)
    arguments = ["-m", "+experiment=net", f"weights={run}", "set.pool.kind=avg,max"]
    assert "activation1.fn is relu" in refusal(*arguments)
    done = cli(*arguments, "vars.fn=tanh")
    assert done.stdout.count("3 classes: a, b, c") == done.stdout.count("input.mean=[0.3] input.std=[0.5]") == 1
    assert [(row["input.mean"], row["test_examples"]) for row in runner.load_results(folder_of(done))] == [
        ([0.3], 6)
    ] * 2
    assert runner.load(folder_of(done) / "0").predict(stripes([2], 9)).classes == ["c"]
    with pytest.raises(runner.ConfigError, match="name one of the job folders"):
        runner.load(folder_of(done))
    layers = [LAYERS[0], {"type": "activation", "fn": "tanh"}, *LAYERS[2:]]
    with pytest.raises(runner.ConfigError, match=r"pool1\.kind"):
        runner.build(layers, (1, 6, 6, 1), weights=run)
    runner.build([*layers[:2], layers[2] | {"kind": "avg"}, layers[3]], (1, 6, 6, 1), weights=run)
    assert "subtracts [0.3]" in caplog.text


def test_a_test_figure_never_counts_an_example_that_was_trained_on():
    x, y = stripes(np.arange(40) % 3, 0), np.random.default_rng(0).integers(3, size=40)  # Only to be memorised.
    np.savez("all.npz", x=x[:30], y=y[:30])
    config = {"input": {"source": "all.npz"}, "layers": LAYERS[-1:], "timing": {"repeats": 0}}
    first = runner.run(config | {"train": TRAIN})
    np.savez("shuffled.npz", x=x[29::-1], y=y[29::-1])
    for source in ("all.npz", "shuffled.npz"):
        result = runner.run(config, [f"weights={first.dir}", f"input.source={source}"])
        for key in ("test_accuracy", "test_loss", "test_examples"):
            assert result.record["metrics"][key] == pytest.approx(first.record["metrics"][key], rel=1e-5)
    unseen = {29 - int(row["input"]) for row in rows_of(result.dir / "predictions.csv") if row["trained_on"] == "false"}
    assert result.record["metrics"]["train_examples"] == 30 - len(unseen)
    # The next run trains on new examples, and tests on all of the first run's.
    np.savez("next.npz", x_train=x[30:], y_train=y[30:], x_test=x[:30], y_test=y[:30])
    second = runner.run(config | {"train": TRAIN}, [f"weights={first.dir}", "input.source=next.npz"])
    assert second.record["metrics"]["test_examples"] == len(unseen)
    shutil.rmtree(first.dir)
    np.savez("both.npz", x=x, y=y)
    third = runner.load(runner.load(second.dir).predict(x).dir).predict("both.npz")
    assert (third.record["metrics"]["test_examples"], third.record["metrics"]["train_examples"]) == (
        len(unseen),
        40 - len(unseen),
    )
    assert record_of(folder_of(cli("rerun", second.dir)))["metrics"]["test_examples"] == len(unseen)


def test_examples_in_both_splits_are_counted_and_score_as_they_did_in_training():
    x, y = stripes(np.arange(12) % 3, 0), np.arange(12) % 3
    np.savez("leaky.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])
    np.savez("train.npz", x=x, y=y)
    config = {"input": {"source": "leaky.npz"}, "layers": LAYERS[-1:], "train": TRAIN | {"validation": 0}}
    trained = runner.run(config | {"timing": {"repeats": 0}})
    model = runner.load(trained.dir)
    assert trained.record["data"]["identical"] == model.predict("leaky.npz").record["metrics"]["test_examples"] == 3
    assert "test_accuracy" not in model.predict("train.npz").record["metrics"]


def test_fine_tuning_keeps_the_numbering_of_known_classes_and_reports_a_new_head(run):
    folders("known", {"b": 1, "c": 2}, count=10)
    kept = evaluate(run, "input.source=known", train={"epochs": 1, "lr": 1e-6})
    assert kept.record["metrics"]["confusion_matrix"] == [[0, 0, 0], [0, 2, 0], [0, 0, 2]]
    folders("new", {"up": 4, "down": 5}, count=10)
    write_config("experiment/net", NET | {"train": TRAIN})
    done = cli("+experiment=net", f"weights={run}", "weights_strict=false", "input.source=new", "set.dense.units=2")
    head, report = ["dense1.weight", "dense1.bias"], record_of(folder_of(done))["weights"]
    assert (report["loaded"], report["drawn"], set(report["left_over"])) == (
        ["conv1.weight", "conv1.bias"],
        head,
        set(head),
    )
    for words in ("loaded 2 of 4 tensors", "2 drawn afresh: dense1.weight", "2 left over", "activation1.fn is relu"):
        assert words in done.stdout
    assert runner.load(folder_of(done)).classes == ["down", "up"]


def test_a_model_of_signals_takes_them_with_or_without_batch_and_channel_axes():
    x, y = np.eye(3, dtype=np.float32).repeat(4, 1)[np.arange(30) % 3], np.array(list(ROWS))[np.arange(30) % 3]
    np.savez("signals.npz", x=x[..., None], y=y)
    config = {"input": {"source": "signals.npz", "layout": "nwc", "crop": 10}, "layers": LAYERS[-1:], "train": TRAIN}
    model = runner.load(runner.run(config, ["timing.repeats=0"]).dir)
    for source in (x[:3, :, None], x[:3, None], x[:3]):
        assert model.predict(source).classes == list("abc")
    assert model.predict(x[1]).classes == model.predict(x[1, :, None]).classes == ["b"]


def test_more_than_100_class_names_are_kept():
    names = [f"kind {index}" for index in range(120)]
    x = np.eye(120, 144, dtype=np.float32).reshape(120, 12, 12)
    np.savez("many.npz", x_train=x, y_train=names, x_test=x[:2], y_test=names[:2])
    train = {"epochs": 10, "lr": 0.5, "validation": 0}
    config = {"input": {"source": "many.npz"}, "layers": [{"type": "dense", "units": 120}], "train": train}
    assert runner.load(runner.run(config, ["timing.repeats=0"]).dir).predict(x).classes == names


def test_a_run_that_only_loaded_weights_or_has_none_is_a_model_too():
    np.savez("w.npz", **{"dense1.weight": np.array([[1.0, 0], [0, 1]]), "dense1.bias": np.zeros(2)})
    settings = {"source": [[1, 2]], "classes": ["left", "right"], "std": 2}
    loaded = runner.run({"input": settings, "layers": [{"type": "dense", "units": 2}], "weights": "w.npz"})
    Path("w.npz").unlink()
    result = runner.load(loaded.dir).predict([[60, 2]])
    assert result.classes == ["left"] and result.output.tolist() == [[30, 1]]
    summed = runner.run({"input": {"source": [[1, 2]]}, "layers": [{"type": "conv", "kernel": [[1, 1]]}]})
    assert runner.load(summed.dir).predict([[1, 20, 300]]).output.ravel().tolist() == [21, 320]
    assert "add weights=RUN" in refusal("predict", summed.dir, "sample", "train.epochs=1")


def test_custom_layers_are_imported_only_if_allowed():
    Path("doubling.py").write_text(
        "import runner\nclass Double(runner.Layer):\n    def apply(self, x, scope):\n        return 2 * x\n"
    )
    write_config("experiment/own", {"input": {"source": [[1]]}, "layers": [{"type": "doubling.Double"}]})
    run = folder_of(cli("+experiment=own", "timing.repeats=0"))
    assert "--allow-import" in refusal("predict", run, "[[4]]")
    with pytest.raises(runner.ConfigError, match="import"):
        runner.load(run)
    assert np.load(folder_of(cli("predict", run, "[[4]]", "--allow-import")) / "output.npy").item() == 8
