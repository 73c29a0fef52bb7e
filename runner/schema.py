"""A JSON Schema of experiment files, from the models that validate them, loosened to what people write."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from runner.config.experiment import Experiment
from runner.config.sweep import LABEL
from runner.config.training import Train
from runner.graph.expansion import CLASSES, REPLACES
from runner.graph.tuning import Tuning, tuning_keys
from runner.layers.named_kernels import NAMED_KERNELS
from runner.layers.registry import BUILT_IN

Schema = dict[str, Any]

_REFERENCE = "#/definitions/{model}"
_INTERPOLATION = {"type": "string", "pattern": r"\$[{A-Za-z_]|^\?\?\?$"}  # Also a block's argument.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+*/(). \deE]*\d[.) ]*$"}  # Arithmetic, or YAML 1.1's 1e-3.
_FILE = {"type": "string", "pattern": r"\.\w+$"}
_IMPORT_PATH = {"type": "string", "pattern": r"^[^.]+(\.[^.]+)+$"}
# pydantic leaves a bound under its own name when it follows a validator.
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_NOTES = ("default", "description", "examples")
_NAME = {"type": ["string", "integer"]}
_FROM = {"anyOf": [_NAME, {"type": "array", "items": _NAME}], "description": "The layer or layers that it reads."}
_WAYS_TO_SAY_OFF = (None, False, "off", "none")


def experiment_schema() -> Schema:
    """In draft 7, which editors know best. No top-level key is required, since a file may inherit it."""
    models: list[type[BaseModel]] = [Experiment, Tuning, *BUILT_IN.values()]
    _, found = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    definitions = found["$defs"]
    _describe_free_fields(definitions)
    for model in (Experiment, Train):
        for key, field in model.model_fields.items():
            _allow_off(definitions[model.__name__]["properties"], key, field)
    for definition in definitions.values():
        definition["properties"] = {key: _loosened(value) for key, value in definition["properties"].items()}
    root = definitions.pop("Experiment")
    del root["required"], definitions["InputSpec"]["required"]
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "convrunner experiment"}
    # Any word may be a type where the file can have blocks, of its own or from another file.
    root |= {"if": {"anyOf": [{"required": [key]} for key in ("blocks", "defaults")]}, "else": _reference("KnownTypes")}
    return root | heading | {"definitions": definitions | {"Layer": _any_layer(), "KnownTypes": _known_types()}}


def _reference(model: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=model)}


def _describe_free_fields(definitions: Schema) -> None:
    """The keys that composition reads before validation, and the fields that the models check in code."""
    layers = {"type": "array", "items": _reference("Layer")}
    fields = {name: definition["properties"] for name, definition in definitions.items()}
    fields["Experiment"] |= {
        "layers": layers,
        "blocks": {"type": "object", "additionalProperties": {"anyOf": [layers, _block_definition(layers)]}},
        "set": {"type": ["object", "null"], "properties": dict(_set_entries())},
        "defaults": {"type": "array", "items": {"type": ["string", "object"]}, "description": "Hydra's defaults list."},
        "stack": {"type": ["string", "null"], "description": "Takes the layers from configs/stack/NAME.yaml."},
    }
    fields["InputSpec"]["source"] = {"type": ["string", "integer", "array"], "examples": ["sample", "random", "digits"]}
    label = {"type": ["string", "number"], "description": "The case's name in tables and legends."}
    fields["Sweep"]["cases"]["items"]["properties"] = {LABEL: label}
    fields["Conv"]["kernel"] = {"anyOf": [{"enum": list(NAMED_KERNELS)}, _FILE, {"type": ["array", "object", "null"]}]}
    fields["Block"]["layers"] = fields["Residual"]["layers"] = fields["Residual"]["shortcut"] = layers
    definitions["Conv"]["anyOf"] = [
        {"required": keys} for keys in (["kernel"], ["filters", "size"], ["groups", "size"])
    ]
    for layer in BUILT_IN.values():
        fields[layer.__name__] |= {"type": {}, "from": _FROM, REPLACES: {"type": "string"}}
        fields[layer.__name__] |= {key: fields["Tuning"][key] for key in tuning_keys(layer)}
        for key in fields[layer.__name__].keys() & {"units", "filters"}:
            fields[layer.__name__][key] = {"anyOf": [fields[layer.__name__][key], {"enum": [CLASSES]}]}


def _block_definition(layers: Schema) -> Schema:
    properties = {"description": {"type": "string"}, "args": {"type": "object"}, "layers": layers}
    return {"type": "object", "properties": properties, "required": ["layers"], "additionalProperties": False}


def _set_entries() -> Iterator[tuple[str, Schema]]:
    """For a selector that is a built-in type, both nested and dotted. One that is a name takes anything."""
    for kind, layer in BUILT_IN.items():
        keys = ["from", *tuning_keys(layer), *(key for key in layer.model_fields if key != "name")]
        fields = {key: _reference(f"{layer.__name__}/properties/{key}") for key in keys}
        own = {"type": "object", "properties": fields, "additionalProperties": False}
        yield kind, {"anyOf": [own, {"type": "object", "required": ["type"]}]}
        yield from ((f"{kind}.{key}", field) for key, field in fields.items())


def _any_layer() -> Schema:
    kinds = {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string"}]}
    cases = [
        {"if": {"properties": {"type": _any_spelling([kind])}, "required": ["type"]}, "then": _reference(cls.__name__)}
        for kind, cls in BUILT_IN.items()
    ]
    return {"type": "object", "properties": {"type": kinds}, "required": ["type"], "allOf": cases}


def _known_types() -> Schema:
    kinds = {"anyOf": [_any_spelling(list(BUILT_IN)), _IMPORT_PATH, _INTERPOLATION]}
    return {
        "properties": {"type": kinds} | {key: {"items": _reference("KnownTypes")} for key in ("layers", "shortcut")}
    }


def _allow_off(properties: Schema, key: str, field: FieldInfo) -> None:
    """Asks the field's own validators which of `off`, `none` and the like switch it off."""
    adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
    taken = []
    for word in _WAYS_TO_SAY_OFF:
        with contextlib.suppress(ValidationError):
            if not (value := adapter.validate_python(word)) or isinstance(value, BaseModel):
                taken.append(word)
    if taken:
        properties[key] = _notes(properties[key]) | {"anyOf": [properties[key], {"enum": taken}]}


def _loosened(schema: Schema) -> Schema:
    """Any value may be an interpolation. Choices take any letter case, as validation does."""
    forms = [*_forms(schema), _INTERPOLATION]
    return _notes(schema) | {"anyOf": [form for index, form in enumerate(forms) if form not in forms[:index]]}


def _notes(schema: Schema) -> Schema:
    return {key: schema[key] for key in _NOTES if key in schema}


def _forms(schema: Schema) -> Iterator[Schema]:
    if "anyOf" in schema:
        yield from (form for option in schema["anyOf"] for form in _forms(option))
        return
    form = {_BOUNDS.get(key, key): value for key, value in schema.items() if key not in ("title", *_NOTES)}
    if pair := form.pop("prefixItems", None):  # Both members of every pair have one type.
        form["items"] = pair[0]
    yield form | {"items": _loosened(form["items"])} if "items" in form else form
    if words := [word for word in form.get("enum", []) if isinstance(word, str)]:
        yield _any_spelling(words)
    elif form.get("type") in ("number", "integer"):
        yield _NUMBER_AS_TEXT
    elif form == {"type": "string"}:  # YAML reads a name such as 2024 as a number.
        yield {"type": "number"}


def _any_spelling(names: Sequence[str]) -> Schema:
    """JSON Schema's patterns have no flag to ignore case."""
    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(names))
    return {"type": "string", "pattern": f"^({pattern.replace('_', '[-_ ]')})$"}
