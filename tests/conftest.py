import os
import tempfile

import pytest

import runner

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}
# The files that test results on whatever device `auto` finds. The rest are about the host, or kernels for a CPU.
_FOR_ANY_DEVICE = {"layers_against_pytorch", "nan", "gradients", "training", "objectives", "fine_tuning"}


def pytest_addoption(parser):
    parser.addoption("--device", choices=list(_PLATFORMS), default="cpu", help="run the numerical tests there")


def pytest_configure(config):
    if config.getoption("dist", "no") == "load":  # Workers then take neighbouring tests, which share fixtures.
        config.option.dist = "worksteal"
    # One compile cache for the whole test run, and never the user's own.
    if "CONVRUNNER_TEST_CACHE" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="convrunner-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["CONVRUNNER_TEST_CACHE"] = cache.name
    os.environ["CONVRUNNER_CACHE"] = os.environ["CONVRUNNER_TEST_CACHE"]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command that a test starts would compile the package.
    os.environ["JAX_PLATFORMS"] = _PLATFORMS[config.option.device]
    if config.option.device == "gpu":  # Tests compare runs bit for bit. This also spares the time of tuning.
        os.environ.setdefault("XLA_FLAGS", "--xla_gpu_exclude_nondeterministic_ops=true")
    runner.setup_jax(cpu_devices=2)
    from runner.runtime.devices import find_devices  # JAX reads JAX_PLATFORMS as it is imported.

    try:
        find_devices(config.option.device)
    except runner.ConfigError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config, items):
    if config.option.device != "cpu":
        kept = [item for item in items if item.path.stem.removeprefix("test_") in _FOR_ANY_DEVICE]
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except runner.ConfigError as error:
        if item.config.option.device == "tpu" and "float64" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
