"""The printed schema, judged by jsonschema."""

import json

import pytest
import yaml
from commands import ROOT, cli

from runner.config.experiment import Experiment
from runner.errors import ConfigError
from runner.graph.expansion import expand

jsonschema = pytest.importorskip("jsonschema")

SHIPPED = sorted(path for folder in ("configs", "examples/configs") for path in (ROOT / folder).rglob("*.yaml"))
WHOLE = {"input": {"source": "sample"}, "layers": [{"type": "flatten"}]}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def validate_as_a_run_does(config):
    experiment = Experiment.parse(WHOLE | config)
    expand(experiment.layers, blocks=experiment.blocks)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_shipped_configs_pass(validator, path):
    validator.validate(yaml.safe_load(path.read_bytes()))


@pytest.mark.parametrize(
    "text",
    [
        "layers: [{type: conv, filters: 4, size: [3, 5], stride: 2, padding: [[0, 1], 2], groups: depthwise}]",
        "layers: [{type: Conv, kernel: Sobel-X, mode: Same, boundary: symm, name: 7}]",
        "layers: [{type: conv, kernel: [sobel_x, {name: gaussian, sigma: 0.3}]}, {type: conv, kernel: [[1/9, -.5]]}]",
        "layers: [{type: activation, fn: logsig}, {type: activation, fn: ReLU}, {type: pool, kind: average}]",
        "layers: [{type: block, repeat: 2, layers: [{type: residual, layers: [{type: dropout, rate: 1e-1}]}]}]",
        "input: {source: [[1, 2]], mean: 0.5, std: [1, 2, 3], resize: 28, crop: [2, 3], classes: [0, 1]}",
        "layers: [{type: conv, filters: 4 * (1 + 2), size: 3}, {type: concat, from: [input, conv1]}]",
        "{blocks: {unit: {args: {n}, layers: [{type: dense, units: $n * 2}]}}, layers: [{type: unit, n: 3}]}",
        "train: {lr: 1e-3, augment: [flip, shift], patience: none}",
        "{train: off, weights: none, sweep: null, name: 2024, dtype: bf16}",
        "{timing: {repeats: auto}, save: {output: true}, sweep: {grid: {seed: [0, 1]}, search: {trials: 3}}}",
    ],
)
def test_shorthands_that_a_run_takes_pass(validator, text):
    validate_as_a_run_does(config := yaml.safe_load(text))
    validator.validate(config)


@pytest.mark.parametrize(
    "text",
    [
        "{defaults: [lenet, {override /stack: resnet18}, _self_], input: {limit: 10}}",
        "{stack: lenet, train: {epochs: '${vars.epochs}'}, vars: {epochs: 3}, seed: '???'}",
        "layers: [{type: conv, filters: '${vars.width}', size: [3, '${vars.size}']}, '${vars.head}']",
        "layers: [{type: my_pkg.Blur, anything: 1}, {type: conv, kernel: kernels/blur.csv}]",
        "set: {conv: {mode: same}, pool.kind: avg, layer1.0.conv1.stride: 2, stem: {size: 3}}",
    ],
)
def test_what_composition_resolves_passes(validator, text):
    validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "layer: []",
        "input: {source: sample, grey: true}",
        "train: {optimizer: adamm}",
        "train: {lr: -1}",
        "train: {epochs: many}",
        "timing: {repeats: often}",
        "dtype: int8",
        "layers: {type: flatten}",
        "layers: [{type: relu}]",
        "layers: [{fn: relu}]",
        "layers: [{type: activation}]",
        "layers: [{type: activation, fn: rleu}]",
        "layers: [{type: conv, filters: 3}]",
        "layers: [{type: conv, kernel: sobel}]",
        "layers: [{type: conv, kernel: box, strides: 2}]",
        "layers: [{type: pool, mode: full}]",
        "layers: [{type: pool, size: 0}]",
        "layers: [{type: pool, size: [1, 2, 3, 4]}]",
        "layers: [{type: block, layers: [{type: residual, layers: [], shortcut: [{type: dense, unit: 3}]}]}]",
    ],
)
def test_mistakes_fail_as_they_do_in_a_run(validator, text):
    config = yaml.safe_load(text)
    assert not validator.is_valid(config)
    with pytest.raises(ConfigError):
        validate_as_a_run_does(config)


@pytest.mark.parametrize("entries", [{"conv.mode": "smae"}, {"conv": {"mdoe": "same"}}, {"pool": {"size": 0}}])
def test_set_is_checked_against_the_layer_type(validator, entries):
    assert not validator.is_valid({"set": entries})
