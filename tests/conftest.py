import os
import tempfile

import pytest

import runner

# One compile cache for the whole test run, and never the user's own.
if "CONVRUNNER_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="convrunner-tests-")
    os.environ["CONVRUNNER_TEST_CACHE"] = _cache.name
os.environ["CONVRUNNER_CACHE"] = os.environ["CONVRUNNER_TEST_CACHE"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command that a test starts would compile the package again.
runner.setup_jax(cpu_devices=2)


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
