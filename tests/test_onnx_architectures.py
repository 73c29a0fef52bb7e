"""Imported PyTorch models against the modules themselves."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import QUICK, cli, folder_of, rows_of
from PIL import Image

import runner
from runner.data import ASSETS
from runner.formats.weights import read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("onnxscript")

from architectures import (  # noqa: E402
    ARCHITECTURES,
    Net,
    assert_close,
    assert_matches,
    exported,
    output_of,
    randomised,
    unit,
)

from runner.formats.onnx.importing.conversion import from_onnx  # noqa: E402

nn, F = torch.nn, torch.nn.functional


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def words_of(layers):
    return {value for layer in layers for key, value in layer.items() if key in ("type", "fn", "boundary")}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_through_both_exporters(name):
    make, words = ARCHITECTURES[name]
    model, x, turn = randomised(make()), noise(2, 3, 32, 32), list(ARCHITECTURES).index(name)
    files = [
        exported(model, x[:1], dynamo=False, opset=(11, 12, 13)[turn % 3], any_size=True),
        exported(model, x, dynamo=False, opset=(14, 17, 20)[turn % 3]),
        exported(model, x[:1], dynamo=True, opset=(18, 21, 23)[turn % 3]),
    ]
    for file in files:
        stack = from_onnx(file, (32, 32, 3))
        assert stack.difference < 1e-4
        assert words <= words_of(stack.layers) and not words_of(stack.layers) & {"reshape", "flatten", "pad", "power"}
        assert_matches(stack.nodes, stack.weights, model, x)
    larger = noise(1, 3, 48, 64)
    stack = from_onnx(exported(model, x, dynamo=False, any_size=True), (32, 32, 3))
    assert_matches(infer_shapes(expand(stack.layers).links, (48, 64, 3)), stack.weights, model, larger)


def same_padded(net, x):
    rows, columns = (((length + 1) // 2 - 1) * 2 + 3 - length for length in x.shape[2:])
    return net.conv(F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]))


def test_padding_that_follows_the_size_becomes_same():
    model = randomised(Net(same_padded, conv=nn.Conv2d(3, 4, 3, 2)))
    stack = from_onnx(exported(model, noise(1, 3, 8, 8), dynamo=False, opset=11, any_size=True), (8, 8, 3))
    assert stack.layers == [{"type": "conv", "name": "conv", "filters": 4, "size": 3, "stride": 2, "mode": "same"}]
    assert_matches(infer_shapes(expand(stack.layers).links, (9, 12, 3)), stack.weights, model, noise(1, 3, 9, 12))


def attention(net, x):
    """CBAM's, by channel and then by cell."""
    x = x * torch.sigmoid(net.fc(F.adaptive_max_pool2d(x, 1).flatten(1)))[:, :, None, None].expand_as(x)
    return x * torch.sigmoid(net.conv(torch.cat([x.max(1, keepdim=True)[0], x.mean(1, keepdim=True)], 1)))


def split_attention(net, x):
    """ResNeSt's."""
    x = x.reshape(len(x), 2, 2, *x.shape[2:])
    shares = torch.softmax(net.conv(x.sum(1).mean((2, 3), keepdim=True)).view(len(x), 2, 2, 1, 1), 1)
    return (x * shares).sum(1)


def written_out_layernorm(net, x):
    centred = x - x.mean(1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-3)


# By name: a module, the shape of its input, and the types of its layers.
IDIOMS = {
    "attention": (Net(attention, fc=nn.Linear(4, 4), conv=nn.Conv2d(2, 1, 3, padding=1)), (4, 6, 6), None),
    "split attention": (Net(split_attention, conv=nn.Conv2d(2, 4, 1)), (4, 6, 6), None),
    "layernorm": (Net(written_out_layernorm), (4, 5, 6), ["layernorm"]),
    "hardswish": (Net(lambda net, x: x * F.relu6(x + 3) / 6), (3, 5, 6), ["activation"]),
    "almost silu": (Net(lambda net, x: x * torch.sigmoid(1.01 * x)), (3, 5, 6), ["scale", "activation", "multiply"]),
    "circular": (nn.Conv2d(3, 4, 3, padding=(1, 2), padding_mode="circular"), (3, 5, 6), ["conv"]),
    "cifar shortcut": (Net(lambda net, x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 2))), (3, 6, 6), ["pool", "conv"]),
    "keras flatten": (
        Net(lambda net, x: net.fc(x.relu().permute(0, 2, 3, 1).flatten(1)), fc=nn.Linear(90, 2)),
        (3, 5, 6),
        None,
    ),
    "bgr": (Net(lambda net, x: x[:, [2, 1, 0]]), (3, 5, 6), [*["channel_slice"] * 3, "concat"]),
    "maxout": (Net(lambda net, x: torch.max(*x.split(2, 1))), (4, 5, 6), None),
    "unit length": (Net(lambda net, x: F.normalize(x.flatten(1))), (3, 2, 2), None),
    "lrn": (nn.LocalResponseNorm(3, 0.5), (4, 5, 6), ["lrn"]),
    "unshuffle": (nn.PixelUnshuffle(2), (3, 4, 6), ["pixel_unshuffle"]),
    "whole average": (nn.Sequential(nn.AvgPool2d(7), nn.Flatten()), (3, 7, 7), ["global_pool"]),
    "causal signal": (
        Net(lambda net, x: net.c(x)[:, :, :-2], c=nn.Conv1d(2, 3, 3, padding=2)),
        (2, 9),
        ["conv", "pad"],
    ),
    "volume": (nn.Sequential(nn.Conv3d(1, 2, 3), nn.InstanceNorm3d(2)), (1, 4, 5, 6), ["conv", "groupnorm"]),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom(name):
    model, shape, types = IDIOMS[name]
    x = noise(2, *shape)
    stack = from_onnx(exported(randomised(model), x, dynamo=False, opset=13), layout="nchw")
    assert_matches(stack.nodes, stack.weights, model, x)
    assert types in (None, [layer["type"] for layer in stack.layers])


def test_sixteen_bit_and_shared_weights():
    conv = nn.Conv2d(3, 3, 3, padding=1)
    model, x = randomised(nn.Sequential(conv, nn.GELU(), conv)).half(), noise(1, 3, 8, 8).half()
    stack = from_onnx(exported(model, x, dynamo=False, opset=13))
    assert [layer.get("fn", layer["type"]) for layer in stack.layers] == ["conv", "gelu", "conv"]
    assert {values.dtype.name for values in stack.weights.values()} == {"float32"}
    assert_matches(stack.nodes, stack.weights, model.float(), x.float())


def pyramid(net, x):
    x = net.features((x - net.mean) * 2)
    context = F.interpolate(F.adaptive_avg_pool2d(x, 3), x.shape[2:], mode="bilinear")
    return {"out": net.head(sum(torch.cat([x, context], 1).split(4, 1))), "aux": x.mean((2, 3))}


def test_a_module_keeps_its_keys_its_batchnorm_and_its_dropout(capsys):
    features = nn.Sequential(*unit(3, 4), nn.Dropout(0.25), nn.BatchNorm2d(4, momentum=0.03))
    model = randomised(Net(pyramid, features=features, head=nn.Conv2d(4, 2, 1), mean=nn.Buffer(torch.ones(3, 1, 1))))
    model.head.train()
    done = runner.import_model(model, name="mine", input_shape=(8, 8, 3))
    assert (model.training, model.head.training) == (False, True)
    assert "the first output, 'out'; the model also has 'aux'" in capsys.readouterr().err
    assert Path("configs/stack/mine.yaml").read_text().splitlines()[2:] == [
        "  - {type: scale, name: scale1}",
        "  - {type: conv, name: features.0, filters: 4, size: 3, padding: 1, bias: false}",
        "  - {type: batchnorm, name: features.1}",
        "  - {type: activation, name: features.2, fn: relu}",
        "  - {type: dropout, name: features.3, rate: 0.25}",
        "  - {type: batchnorm, name: features.4, momentum: 0.03}",
        "  - {type: pool, name: pool1, kind: avg, output: 3}",
        "  - {type: upsample, name: upsample1, size: 8, kind: linear}",
        "  - {type: concat, name: concat1, from: [features.4, upsample1]}",
        "  - {type: channel_slice, name: channel_slice1, stop: 4}",
        "  - {type: channel_slice, name: channel_slice2, from: concat1, start: 4}",
        "  - {type: add, name: add1, from: [channel_slice1, channel_slice2]}",
        "  - {type: conv, name: head, filters: 2, size: 1}",
    ]
    weights = read_weights(done.weights)
    for key, tensor in model.state_dict().items():
        assert key == "mean" or not tensor.is_floating_point() or np.array_equal(weights[key], tensor)
    np.save("x.npy", (x := noise(2, 3, 8, 8)).movedim(1, -1).numpy())
    assert_close(runner.run("mine", ["input.source=x.npy", *QUICK]).output, output_of(model, x))


def test_bad_arguments_write_nothing():
    for arguments, message in [
        ((nn.Conv2d(3, 4, 3), "a"), "needs input_shape"),
        ((nn.Conv2d(3, 4, 3), "a", (3, 8, 8)), r"does not run on 1x8x3x8; input_shape is \(H, W, C\)"),
        (({}, "a"), "neither a PyTorch module nor the path"),
    ]:
        with pytest.raises(runner.ConfigError, match=message):
            runner.import_model(*arguments)
    assert not Path("configs").exists()


def test_resnet_50_from_the_hub_classifies_a_photo_and_sweeps():
    try:
        model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    except OSError:
        pytest.skip("the hub cannot be reached")
    runner.import_model(model, name="mine", input_shape=(224, 224, 3))
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    experiment = yaml.safe_load(Path("configs/experiment/mine.yaml").read_text())
    assert experiment["input"]["crop"] == 224
    Image.open(ASSETS / "sample.png").resize((224, 224)).save("photo.png")
    x = (np.asarray(Image.open("photo.png"), np.float32)[None, ..., None] / 255 - mean) / std
    options = ["+experiment=mine", "input.source=photo.png", f"input.mean={mean}", f"input.std={std}", *QUICK]
    sweep = folder_of(cli("-m", *options, "save.output=true", "+set.conv.boundary=zero,reflect"))
    zero, reflect = (np.load(sweep / job / "output.npy") for job in "01")
    assert_close(zero, expected := output_of(model, torch.tensor(x, dtype=torch.float32).movedim(-1, 1)))
    assert np.abs(zero - reflect).max() > 0.01
    assert model.config.id2label[expected.argmax()] in rows_of(sweep / "0" / "predictions.csv")[0].values()
