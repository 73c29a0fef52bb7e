"""Composition, overrides and validation, through the request that the command line makes."""

import random
from pathlib import Path

import hydra
import pytest
from commands import write_config

import runner
from runner.config.composition import Library
from runner.config.overrides import parse_override, spell
from runner.config.yaml_file import dump_yaml, read_yaml
from runner.job.preparation import prepare
from runner.runtime.job_cache import JobCache
from runner.sweep.request import Request

RELU = {"type": "activation", "fn": "relu"}
NESTED = {
    "input": {"source": "random", "shape": [8, 8]},
    "layers": [
        {"type": "conv", "kernel": "sobel_x"},
        {"type": "block", "name": "stage", "repeat": 2, "layers": [{"type": "conv", "filters": 2, "size": 1}, RELU]},
        {"type": "conv", "name": "last", "kernel": [[1]]},
    ],
}


def config(*overrides, dirs=(), base=None):
    return Request(overrides, Library(dirs), base=base).single().config


def layers(*overrides, base=None):
    job = prepare(Request(overrides, Library(), base=base).single(), JobCache())
    return {node.name: node.layer for node in job.nodes}


def message(*overrides, base=None):
    with pytest.raises(runner.ConfigError) as caught:
        layers(*overrides, base=base)
    return str(caught.value)


def test_defaults_are_filled_in():
    found = config("+experiment=textbook")
    assert (found["name"], found["seed"], found["device"], found["dtype"]) == ("textbook", 0, "auto", "float32")
    assert found["timing"] == {"warmup": 3, "repeats": "auto", "per_layer": False, "backward": False}
    assert found["layers"][0] | {"name": "conv1", "flip": True, "boundary": "zero"} == found["layers"][0]
    assert found["layers"][2]["stride"] == 2


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_every_prefix_sets_a_value_whether_or_not_the_file_has_it(prefix):
    found = config(f"{prefix}experiment=textbook", f"{prefix}check=false", f"{prefix}timing.warmup=7")
    assert (found["check"], found["timing"]["warmup"]) == (False, 7)


def test_positions_deletion_and_mappings():
    found = config("+experiment=textbook", "layers.0.mode=full", "~layers.1", "~check", "timing={repeats:4}")
    assert [layer["type"] for layer in found["layers"]] == ["conv", "pool"]
    assert (found["layers"][0]["mode"], found["check"], found["timing"]["repeats"]) == ("full", False, 4)


@pytest.mark.parametrize("header", ["", "# @package _global_\n", "# @author Some One\n"])
def test_a_users_experiment_wins_with_or_without_the_header(header):
    write_config("experiment/textbook", f"{header}input: {{source: [[1]]}}\nlayers: [{{type: flatten}}]\nseed: 5\n")
    assert config("+experiment=textbook")["seed"] == 5
    write_config("experiment/textbook", f"{header}defaults: [padding, _self_]\nseed: 6\n", "my configs (é)")
    found = config("+experiment=textbook", dirs=["my configs (é)"])
    assert (found["seed"], found["layers"][0]["mode"]) == (6, "same")


def test_users_own_groups_and_defaults_lists():
    write_config("input/small", {"source": [[1, 2]]})
    write_config("input/large", {"source": [[1, 2, 3]]})
    write_config("experiment/mine", {"defaults": [{"/input": "small"}], "layers": [RELU]})
    write_config("experiment/bare", {"layers": [RELU]})
    assert config("+experiment=mine")["input"]["source"] == [[1, 2]]
    for words in (
        ["+experiment=mine", "input=large"],
        ["+input=large", "+experiment=mine"],
        ["input=large", "+experiment=bare"],
    ):
        assert config(*words)["input"]["source"] == [[1, 2, 3]]


def test_stack_replaces_the_layers_wherever_it_stands():
    write_config("stack/two", {"vars": {"k": 2}, "layers": [{"type": "pool", "size": "${vars.k}"}, RELU]})
    words = ["+experiment=textbook", "stack=two", "layers.0.kind=avg", "vars.k=3"]
    for seed in range(4):
        found = layers(*random.Random(seed).sample(words, len(words)))
        assert (list(found), found["pool1"].kind, found["pool1"].size) == (["pool1", "activation1"], "avg", (3, 3))
    write_config("experiment/mine", {"stack": "two", "input": {"source": "sample"}})
    assert layers("+experiment=mine")["pool1"].size == (2, 2)


def test_interpolation_reaches_defaults_and_set():
    found = config("+experiment=textbook", "name=s${seed}", "vars.m=same", "set.conv.mode=${vars.m}")
    assert (found["name"], found["layers"][0]["mode"]) == ("s0", "same")


def test_names_count_by_type_and_survive_a_disabled_layer():
    assert list(layers(base=NESTED)) == [
        "conv1", "stage.0.conv1", "stage.0.activation1", "stage.1.conv1", "stage.1.activation1", "last",
    ]  # fmt: skip
    base = NESTED | {"layers": [RELU, {"type": "block", "repeat": 2, "layers": [RELU]}]}
    assert list(layers("set.activation2.enabled=false", base=base)) == ["activation1", "activation3"]


def test_set_precedence_is_command_line_then_name_then_type():
    base = NESTED | {"set": {"conv": {"mode": "full"}, "last.mode": "same"}}
    assert [layer.mode for layer in layers(base=base).values() if hasattr(layer, "mode")] == ["full"] * 3 + ["same"]
    found = layers("set.stage.1.conv1.mode=same", "set.conv.mode=valid", base=base)
    assert (found["last"].mode, found["stage.1.conv1"].mode, found["stage.0.conv1"].mode) == ("valid", "same", "valid")
    assert layers("~set.last.mode", base=base)["last"].mode == "full"


def test_set_reaches_only_layers_that_have_the_field():
    spec = Request(["set.conv.filters=5", "set.conv.size=5", "set.stage.repeat=1"], Library(), base=NESTED).single()
    assert spec.changes == {
        "conv.filters": ["stage.0.conv1"],
        "conv.size": ["conv1", "stage.0.conv1"],
        "stage.repeat": ["stage"],
    }


def test_settings_follow_a_replaced_kernel():
    base = NESTED | {"layers": [{"type": "conv", "kernel": "gaussian", "size": 5, "sigma": 2}]}
    assert layers("set.conv.kernel=box", base=base)["conv1"].bank.shape == (1, 5, 5)
    assert layers("+experiment=textbook", "set.conv.kernel=gaussian", "set.conv.sigma=0.3")["conv1"].sigma == 0.3


def test_a_resolved_config_resolves_to_itself():
    for found in (config("set.stage.1.conv1.size=3", base=NESTED), config("+experiment=textbook", "stack=resnet18")):
        assert config(base=found) == found


def test_spellings_that_people_use():
    found = layers("+experiment=textbook", "set.conv.mode=Same", "set.activation.fn=ReLU", "set.pool.kind=average")
    assert (found["conv1"].mode, found["activation1"].fn, found["pool1"].kind) == ("same", "relu", "avg")
    assert layers("+experiment=textbook", "set.pool.kind=L2")["pool1"].kind == "l2"
    write_config("experiment/off", "defaults: [textbook, _self_]\ntrain: off\nweights: none\nsweep: none\n")
    assert config("+experiment=off")["train"]["epochs"] == 0


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("set.conv.mode=sam", ["layers[0] (conv1)", "mode", "'sam'", "did you mean same", "valid, same, full"]),
        ("set.activation.fn=log-sigmoid", ["sigmoid for 1/(1+e^-x)", "log_sigmoid for its logarithm"]),
        ("set.pool.size=4", ["layers[2] (pool1)", "4x4 window", "3x3 input"]),
        ("set.pool.size=0", ["pool1", "size", "0"]),
        ("set.pool.size=true", ["pool1", "size", "true"]),
        ("set.pool.padding=2", ["pool1", "padding alone"]),
        ("set.pol.kind=avg", ["no layer has the type or name pol", "did you mean pool"]),
        ("set.pool.knd=avg", ["knd applies to no layer", "did you mean kind"]),
        ("set.conv.filters=3", ["filters applies to no layer"]),
        ("set.conv=3", ["set.SELECTOR.FIELD"]),
        ("set.conv.kernel=sobel", ["conv1", "kernel", "did you mean sobel_"]),
        ("set.conv.kernel=[[1,2],[3]]", ["conv1", "row 2"]),
        ("layers.0.strid=2", ["conv1", "unknown key strid", "did you mean stride"]),
        ("layers.1.type=relu", ["layers[1]", "{type: activation, fn: relu}"]),
        ("layers.1.type=os.system", ["os.system is not a subclass"]),
        ("layers.1.name=../x", ["name", "'../x'"]),
        ("layers.1.name=conv1", ["conv1 is not unique"]),
        ("layers.9.mode=same", ["from 0 to 2"]),
        ("layers=[]", ["at least one"]),
        ("sed=1", ["unknown key sed", "did you mean seed"]),
        ("timing.repeat=1", ["timing.repeat", "did you mean repeats"]),
        ("train.optimizer=adma", ["train.optimizer", "'adma'", "did you mean adam"]),
        ("dtype=int8", ["dtype", "float32, float64, bfloat16, float16"]),
        ("seed=${vars.nothing}", ["seed", "vars.nothing"]),
        ("seed=${seed}", ["seed", "in a circle"]),
        ("seed=???", ["seed", "needs a value"]),
        ("seed=1,2", ["add -m"]),
        ("seed", ["key=value"]),
        ("stack=lenot", ["did you mean lenet"]),
        ("experiment=textbok", ["did you mean textbook"]),
        ("hydra/launcher=ray", ["launcher=local, ray or slurm"]),
        ("hydra.run.dir=x", ["out=FOLDER"]),
        ("input.source=a (1),b.png", ["quote it twice", "\"input.source='a (1),b.png'\""]),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(override, words):
    found = message("+experiment=textbook", override)
    assert all(word in found for word in words), found


def test_no_experiment_is_answered_with_how_to_choose_one():
    assert "+experiment=textbook" in message("seed=1")


@pytest.mark.parametrize(
    "name", ["é.csv", "a (1).csv", "a=b.csv", "~a.csv", "a,b.csv", "${x}.csv", "[1].csv", "it's.csv"]
)
def test_a_path_works_as_it_is_typed(name):
    Path(name).write_text("1,2\n3,4\n")
    assert config("+experiment=pooling", f"input.source={name}")["input"]["source"] == str(Path(name).absolute())
    assert list(layers("+experiment=pooling", f"input.source={name}")) == ["pool1"]


CLEAN = (
    "description: café\ninput:\n  source: [[010, -.5], [1e-3, +2.]]\nlayers:\n  - {type: conv, kernel: [[1/4, -.5]]}\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"# @package _global_\n---\n\n{CLEAN}\n...\n".encode("utf-8-sig"),
        CLEAN.replace("\n", "  \n").rstrip().encode(),
    ],
)
def test_yaml_as_people_save_it(content):
    write_config("experiment/mine", content).rename("configs/experiment/mine.yml")
    found = config("+experiment=mine")
    assert (found["description"], found["input"]["source"]) == ("café", [[10, -0.5], [0.001, 2]])
    assert layers("+experiment=mine")["conv1"].bank.tolist() == [[[-0.5, 0.25]]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("- {type: pool}\n", "top level"),
        ("input:\n\tsource: sample\n", "line 2: found character that cannot start any token; indent with spaces"),
        ("name:\xa0a\nseed: 2\n", "no-break space"),
        ("```yaml\nseed: 2\n```\n", "Markdown"),
        ("seed: 1\nseed: 2\n", "line 2: the key seed is given twice"),
        ("layers: [{type:pool}]\n", "needs a space after the colon"),
        ("description: edges: a test\n", "quote text that holds a colon"),
        ("layers:\n  - {type: dense, units: ${vars.n}}\n", "quote an interpolation"),
        ("layers: [[1, 2]\nseed: 1\n", "from line 1"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1"),
        ("hydra: {run: {dir: x}}\n", "out=FOLDER"),
        ("defaults: [{override /hydra/launcher: ray}]\n", "launcher=local, ray or slurm"),
        ("defaults: [mine]\n", "includes itself"),
        ("a: &a [*a]\n", "past the limit"),
    ],
)
def test_broken_yaml_is_explained(content, words):
    write_config("experiment/mine", content)
    assert words in message("+experiment=mine")


def random_value(rng, depth=0):
    kind = rng.randrange(7 if depth < 2 else 5)
    if kind == 5:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return {key: random_value(rng, depth + 1) for key in rng.sample("abc", 2)}
    text = rng.choice(["1e3", "010", "null", "no", "-.5", "".join(rng.choices("ab1 ,'\"\\é=[:#", k=rng.randint(1, 6)))])
    return [rng.randint(-9, 9), rng.gauss(0, 1) * 10.0 ** rng.randint(-9, 20), rng.random() < 0.5, None, text][kind]


def test_values_survive_being_written_as_overrides_and_as_yaml():
    rng = random.Random(0)
    for _ in range(300):
        value = random_value(rng)
        assert parse_override(f"vars.x={spell(value)}").value == value
        Path("one.yaml").write_text(dump_yaml({"x": value}), encoding="utf-8")
        assert read_yaml(Path("one.yaml")) == {"x": value}


def test_composing_inside_a_callers_own_hydra_leaves_it_working():
    write_config("theirs", {"answer": 42}, "app")
    with hydra.initialize_config_dir(str(Path("app").absolute()), version_base="1.3"):
        assert config("+experiment=textbook")["name"] == "textbook"
        assert hydra.compose("theirs").answer == 42
