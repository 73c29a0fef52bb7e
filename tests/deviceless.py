"""The product's programs for H100 GPUs, compiled on a machine that has none. They cannot be run."""

import re
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from runner.config.composition import Library
from runner.graph.nodes import declared_weights
from runner.job.preparation import prepare
from runner.runtime.job_cache import JobCache
from runner.runtime.stack import Stack
from runner.sweep.request import Request
from runner.training.step import TrainStep

# What XLA would otherwise ask the card.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 12 }
runtime_version { major: 13 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 84929347584 memory_bandwidth: 3352320000000
}
"""


@cache
def h100s():
    return topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x8").devices


class Program(NamedTuple):
    text: str  # As compiled for the GPU.
    memory: int  # On each device.
    for_tpu: str  # The same function, lowered for a TPU.

    def count(self, operation):
        return len(re.findall(rf" {operation}(?:-start)?\(", self.text))

    @property
    def calls(self):
        """The target of each call that leaves XLA."""
        return re.findall(r'custom_call_target="([^"]+)"', self.text)


def _only_described(tree, where):
    sharding = where if isinstance(where, jax.sharding.Sharding) else None
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), x.dtype, sharding=sharding), tree)


@contextmanager
def _compiling():
    """Replaces the copying of arrays to devices. Gives a list that the TPU's form of each program is added to."""
    for_tpu, jit = [], jax.jit

    def watched_jit(function, **options):
        jitted = jit(function, **options)

        def lower(*arguments):
            for_tpu.append(jax.export.export(jitted, platforms=["tpu"])(*arguments).mlir_module())
            return jitted.lower(*arguments)

        return mock.Mock(lower=lower) if "compiler_options" in options else jitted

    with mock.patch("jax.device_put", _only_described), mock.patch("jax.jit", watched_jit):
        yield for_tpu


def stack_on_gpus(job, gpus):
    """The job's stack as on a machine with that many."""
    weights = {
        key: np.zeros(w.shape, "i" if key.endswith("tracked") else "f")
        for key, w in declared_weights(job.nodes).items()
    }
    stack = Stack(job.nodes, weights, job.experiment.model_copy(update={"device": "cpu", "cache": False}))
    stack.devices = h100s()[:gpus]
    return stack


def program(compile_it):
    with _compiling() as for_tpu:
        compiled = compile_it()
    return Program(compiled.call.as_text(), compiled.memory, for_tpu[-1])


def job_of(*overrides, config=None):
    request = Request([*overrides, "device=gpu"], Library([]), multirun=False, base=config)
    return prepare(request.single(), JobCache())


def inference(job):
    stack = stack_on_gpus(job, 1)
    return program(lambda: stack.program(job.batch).compiled)


def training_step(job, gpus):
    stack, shape = stack_on_gpus(job, gpus), job.input.target_shapes[job.input.shapes[0]]
    targets = (np.zeros((job.train_batch, *shape), np.int32 if job.task.kind in ("classes", "mask") else np.float32),)
    return program(lambda: TrainStep(stack, job.task, job.experiment.train.optimizer, targets, None).compiled)
