"""A PyTorch module as an ONNX model that still has its batchnorm layers and its names."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from runner.errors import dims
from runner.extras import import_extra
from runner.formats.onnx.graph import channels_first
from runner.formats.onnx.importing.loading import blaming, quiet, require_size
from runner.formats.onnx.importing.naming import module_path


def module_as_onnx(module: Any, shape: Sequence[int]) -> onnx.ModelProto:
    """`shape` is that of one example, channels last. The module is left as it was."""
    import torch

    import_extra("onnxscript", "onnx", "importing a PyTorch module")
    require_size(sum(each.nbytes for each in (*module.parameters(), *module.buffers())))
    like = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))
    modes, lengths = {part: part.training for part in module.modules()}, (1, *channels_first(tuple(shape)))
    try:
        module.eval()
        with warnings.catch_warnings(action="ignore"), quiet("torch.onnx", "onnxscript", "onnx_ir"):
            with blaming(f"it does not run on {dims(lengths)}; input_shape is (H, W, C)"), torch.no_grad():
                result = module(example := like.new_zeros(lengths))
            with blaming("PyTorch cannot export it to ONNX"):
                model = _exported(module, example, result)
    finally:
        for part, mode in modes.items():
            part.training = mode
    _restore_dropout(model, {name: part.p for name, part in module.named_modules() if type(part) is torch.nn.Dropout})
    return model


def _exported(module: Any, example: Any, result: Any) -> onnx.ModelProto:
    """Without the exporters' optimisations, which fold each batchnorm into its conv."""
    import torch

    if isinstance(module, torch.jit.ScriptModule):  # Only the older exporter takes these.
        file: Any = io.BytesIO()
        torch.onnx.export(module, (example,), file, dynamo=False, do_constant_folding=False)
        return onnx.load_model_from_string(file.getvalue())
    is_named = isinstance(result, Mapping) and all(map(torch.is_tensor, result.values()))
    names = list(map(str, result)) if is_named else None
    program: Any = torch.onnx.export(module, (example,), output_names=names, dynamo=True, optimize=False, verbose=False)
    # A buffer called `mean` may share its name with a node's result.
    return ir.to_proto(NameFixPass()(program.model).model)


def _restore_dropout(model: onnx.ModelProto, rates: dict[str, float]) -> None:
    """In eval mode each becomes an Identity, but fine-tuning needs it."""
    for node in model.graph.node:
        if node.op_type == "Identity" and 0 < (rate := rates.get(module_path(node), 0)) < 1:
            node.op_type = "Dropout"
            node.input.append(name := f"{node.output[0]}/ratio")
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(rate, np.float32), name))


def class_names(module: Any) -> list[str] | None:
    """Those in the config of a Hugging Face model, unless they are its placeholders."""
    labels = getattr(getattr(module, "config", None), "id2label", None) or {}
    names = [str(labels.get(number, "")) for number in range(len(labels))]
    return names if names and not names[0].startswith("LABEL_") else None
