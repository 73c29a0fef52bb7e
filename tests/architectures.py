"""Small PyTorch models that have the building blocks of well-known CNNs, and their ONNX files."""

import io
import warnings

import numpy as np
import onnx
import torch
import transformers
from torch import nn
from torch.nn import functional as F

from runner.graph.nodes import initial_weights, reference_outputs


class Net(nn.Module):
    """A module from its parts, and a function of itself and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def unit(inputs, outputs, size=3, stride=1, groups=1, activation=nn.ReLU, **options):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def head(channels, classes=5):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, classes))


def squeeze_excite(channels, gate=nn.Hardsigmoid):
    return Net(
        lambda net, x: net.gate(net.fc2(F.relu(net.fc1(F.adaptive_avg_pool2d(x, 1))))) * x,
        fc1=nn.Conv2d(channels, 4, 1),
        fc2=nn.Conv2d(4, channels, 1),
        gate=gate(),
    )


def mobilenet_v3():
    body = [unit(8, 16, 1, activation=nn.Hardswish), unit(16, 16, 5, groups=16, activation=nn.Mish), squeeze_excite(16)]
    block = Net(lambda net, x: x + net.block(x), block=nn.Sequential(*body, unit(16, 8, 1, activation=nn.Identity)))
    return nn.Sequential(unit(3, 8, stride=2, activation=nn.SiLU), block, head(8))


def dense_inception():
    def forward(net, x):
        features = [F.max_pool2d(net.stem(x), 3, 2, ceil_mode=True)]
        for layer in net.dense:
            features.append(layer(torch.cat(features, 1)))
        x = torch.cat(features, 1)
        x = torch.cat([net.narrow(x), net.wide(x), F.avg_pool2d(x, 3, 1, 1)], 1)
        return F.log_softmax(net.fc(x.mean(3).mean(2)), 1)

    dense = nn.ModuleList(nn.Sequential(nn.BatchNorm2d(n), nn.PReLU(n), nn.Conv2d(n, 2, 3, padding=1)) for n in (4, 6))
    wide = nn.Conv2d(8, 4, (1, 7), padding=(0, 3))
    return Net(forward, stem=unit(3, 4), dense=dense, narrow=unit(8, 4, 1), wide=wide, fc=nn.Linear(16, 5))


def shufflenet():
    def forward(net, x):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat((kept, net.branch(changed)), 1)
        batch, channels, height, width = x.size()
        return (
            x.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous().view(batch, -1, height, width)
        )

    return nn.Sequential(unit(3, 12), Net(forward, branch=unit(6, 6, groups=6)), unit(12, 6, 1), head(6))


def style_transfer():
    return nn.Sequential(
        nn.ReflectionPad2d(2),
        nn.Conv2d(3, 8, 5),
        nn.InstanceNorm2d(8, affine=True),
        nn.LeakyReLU(0.2),
        nn.Conv2d(8, 8, 3, 2, 1, padding_mode="replicate"),
        nn.GroupNorm(2, 8),
        nn.Conv2d(8, 12, 3, padding=1),
        nn.PixelShuffle(2),
        nn.Tanh(),
    )


def unet():
    def forward(net, x):
        skip = net.down((x - net.mean) / net.std)
        x = net.up(net.middle(F.max_pool2d(skip, 2)))
        pooled = F.interpolate(net.context(F.adaptive_avg_pool2d(x, 1)), x.shape[2:], mode="bilinear")
        return F.interpolate(net.out(torch.cat([skip, x, pooled], 1)), scale_factor=2, mode="bilinear")

    parts = {"down": unit(3, 4), "middle": unit(4, 8), "up": nn.ConvTranspose2d(8, 4, 2, 2), "context": unit(4, 2, 1)}
    mean, std = (nn.Buffer(torch.tensor(values).view(1, 3, 1, 1)) for values in ([0.4, 0.5, 0.6], [0.3, 0.2, 0.1]))
    return Net(forward, **parts, out=nn.Conv2d(10, 2, 1), mean=mean, std=std)


def from_transformers(family, task="ForImageClassification", **settings):
    return lambda: getattr(transformers, family + task)(getattr(transformers, f"{family}Config")(**settings))


TWO_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
ONE_STAGE = {"hidden_sizes": [16], "depths": [1], "embedding_size": 8}
EFFICIENTNET = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "depthwise_padding": []}
EFFICIENTNET |= {"kernel_sizes": [5], "in_channels": [32], "out_channels": [8], "strides": [2]}
EFFICIENTNET |= {"num_block_repeats": [1], "expand_ratios": [2]}
# By name: a function that makes the model, and what its stack must hold.
ARCHITECTURES = {
    "mobilenet_v3": (mobilenet_v3, {"silu", "hardswish", "mish", "hardsigmoid", "multiply", "add", "global_pool"}),
    "dense_inception": (dense_inception, {"concat", "prelu", "global_pool", "log_softmax"}),
    "shufflenet": (shufflenet, {"channel_slice", "channel_shuffle"}),
    "style_transfer": (style_transfer, {"groupnorm", "pixel_shuffle", "reflect", "edge"}),
    "unet": (unet, {"scale", "conv_transpose", "upsample", "concat"}),
    "convnext": (from_transformers("ConvNext", num_stages=2, **TWO_STAGES), {"layernorm", "gelu", "scale"}),
    "convnext_v2": (from_transformers("ConvNextV2", num_stages=1, hidden_sizes=[8], depths=[1]), {"grn"}),
    "regnet": (from_transformers("RegNet", groups_width=4, **ONE_STAGE), {"sigmoid", "multiply"}),
    "bit": (from_transformers("Bit", num_groups=2, global_padding="same", **ONE_STAGE), {"groupnorm"}),
    "efficientnet": (from_transformers("EfficientNet", **EFFICIENTNET), {"silu", "global_pool"}),
}


def randomised(model):
    """With weights and statistics that make every layer matter."""
    draw = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point() and key not in ("mean", "std"):
                is_matrix = tensor.ndim > 1 and tensor[0].numel() < tensor.numel()
                tensor.normal_(0, tensor[0].numel() ** -0.5 if is_matrix else 0.2, generator=draw)
                if not is_matrix and not key.endswith(("bias", "running_mean")):
                    tensor.add_(1).abs_()
    return model.eval()


def exported(model, x, *, dynamo, opset=None, any_size=False):
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            shapes = {"dynamic_shapes": (dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),)} if any_size else {}
            return torch.onnx.export(model, (x,), opset_version=opset, verbose=False, **shapes).model_proto
        axes = {"x": {0: "n", 2: "h", 3: "w"}} if any_size else None
        options = {"opset_version": opset, "input_names": ["x"], "dynamic_axes": axes}
        torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False, **options)
        return onnx.load_from_string(file.getvalue())


def output_of(model, x):
    """Its first, with the channels last."""
    with torch.no_grad():
        y = model(x)
    y = y if torch.is_tensor(y) else next(iter(y.values() if isinstance(y, dict) else y))
    return y.movedim(1, -1).numpy()


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def assert_matches(nodes, weights, model, x):
    *_, (_, actual) = reference_outputs(nodes, initial_weights(nodes, 0, weights), x.movedim(1, -1).numpy())
    assert_close(actual, output_of(model, x))
