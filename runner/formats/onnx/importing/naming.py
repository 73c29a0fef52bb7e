"""Giving layers the model's own names, so that the weights keep its keys."""

import re
from collections import Counter
from collections.abc import Sequence

from onnx import NodeProto

from runner.formats.onnx.importing.operations import Operation
from runner.formats.onnx.importing.views import Draft
from runner.graph.wiring import INPUT_NAME

_LONGEST = 110  # A layer's name may have 128 characters, with its suffix.
_ENDINGS = (
    r"\.parametrizations\.weight\.original\d?",  # PyTorch's weight norm.
    r"[._/](weight(_[vg]|_orig)?|gamma|kernel|[wWs])([:_]0)?",  # PyTorch, MXNet, Keras and Caffe.
    r"/(Conv2D|MatMul|depthwise)/ReadVariableOp.*",  # TensorFlow.
)
_WEIGHT = re.compile(f"(.+?)({'|'.join(_ENDINGS)})")
_AUTOMATIC = re.compile(r"node_.*|n?\d*|[A-Z]\w*_+\d+")  # Names that exporters make up, such as Conv_12.


def layer_names(drafts: Sequence[Draft]) -> dict[Draft, str]:
    keys = {draft: _clean(_key(draft.operation)) if draft.weights else "" for draft in drafts}
    uses, owners = Counter(keys.values()), {draft: _clean(module_path(draft.operation.node)) for draft in drafts}
    # A tensor that several layers share says less about each than its place in the model does.
    wishes = {
        draft: keys[draft] if uses[keys[draft]] == 1 and keys[draft] else owners[draft] or keys[draft]
        for draft in drafts
    }
    parents = {wish[:dot] for wish in wishes.values() for dot, letter in enumerate(wish) if letter == "."}
    last_with = {wishes[draft]: draft for draft in sorted(drafts, key=lambda draft: bool(draft.weights))}
    names: dict[Draft, str] = {}
    taken, counts = {INPUT_NAME}, Counter[str]()
    for draft in sorted(drafts, key=lambda draft: not (draft.weights and wishes[draft])):
        wish, kind = wishes[draft], draft.settings.get("fn", draft.type)
        is_own = draft.weights or (wish not in parents and last_with[wish].type == draft.type)
        stem = wish if wish and is_own else f"{wish}.{kind}".lstrip(".")
        while True:
            counts[stem] += 1
            name = f"{stem}{counts[stem]}" if not wish else stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
            if name.lower() not in taken:
                break
        taken.add(name.lower())
        names[draft] = name
    return names


def _key(operation: Operation) -> str:
    """The name of the operation's weight, without its last part."""
    stored = [each.key for each in operation.inputs if each and each.key]
    named = [found[1] for found in (_WEIGHT.fullmatch(key[-4 * _LONGEST :]) for key in stored) if found]
    is_parameter = operation.type == "Mul" and stored and re.fullmatch(r"\w+(\.\w+)+", stored[0][-_LONGEST:])
    return named[0] if named else stored[0] if is_parameter else ""


def module_path(node: NodeProto) -> str:
    """The path of the PyTorch module that the node is in; for other frameworks, the node's name."""
    if scopes := next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), ""):
        return str(["", "", *re.findall(r"'([^']*)'", scopes)][-2])
    if not node.name.startswith("/"):
        return "" if _AUTOMATIC.fullmatch(node.name[: 4 * _LONGEST]) else node.name
    parts: list[str] = []
    for part in node.name.split("/")[1:-1]:  # An item of a list repeats the list's name: /layer1/layer1.0/conv1/Conv.
        parts[-1:] = [part] if parts and part.startswith(f"{parts[-1]}.") else [*parts[-1:], part]
    return ".".join(parts)


def _clean(name: str) -> str:
    """With nothing left that YAML, Hydra or a file system gives a meaning."""
    words = re.sub(r"[^A-Za-z0-9_.-]+", "_", name[-_LONGEST:].replace("/", "."))
    return re.sub(r"\.+", ".", words).strip("._-")
