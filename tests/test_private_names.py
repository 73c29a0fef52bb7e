"""The private names of other libraries that convrunner uses. pyproject.toml caps each of those libraries."""

import ast
import inspect
import re
import tomllib

import jax
import numpy as np
import pytest
from commands import ROOT

from runner.config.compute import Compute
from runner.runtime.compiler import compile_function

KNOWN = {"_lowering": "jax", "ray._private.node.Node.start_api_server": "ray"}
PUBLIC_DESPITE_THE_UNDERSCORE = {"_replace", "_asdict", "_fields", "_make", "_exit", "_fields_"}


def private_names():
    """Imports and dotted strings with a private part, and private attributes that no file of ours defines."""
    nodes = [node for path in (ROOT / "runner").rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    ours |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    yield from {node.attr for node in attributes if re.match("_[a-zA-Z]", node.attr)} - ours
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
            yield from (path for path in paths if re.search(r"\._[a-zA-Z]", path) and not path.startswith("runner"))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[a-z][\w.]*\._[a-z][\w.]*", str(node.value)):
            yield node.value


def test_each_is_known_and_its_library_is_capped():
    assert set(private_names()) - PUBLIC_DESPITE_THE_UNDERSCORE == KNOWN.keys()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["ray"]]
    assert {re.match(r"[\w-]+", line)[0] for line in requirements if "<" in line} >= set(KNOWN.values())


def test_the_cache_tells_programs_apart_by_their_large_constants():
    x = jax.device_put(np.ones(5000, np.float32))
    for factor, is_hit in ((2, False), (3, False), (2, True)):
        values = np.arange(5000, dtype=np.float32) * factor
        compiled = compile_function(lambda x, values=values: x * values, x, compute=Compute())
        assert compiled.cache_hit == is_hit
        np.testing.assert_array_equal(compiled.call(x), values)


def test_ray_starts_its_api_server_in_the_one_method_that_we_replace():
    node = pytest.importorskip("ray._private.node").Node
    assert "services.start_api_server(" in inspect.getsource(node.start_api_server)
    assert inspect.getsource(node).count("services.start_api_server(") == 1
