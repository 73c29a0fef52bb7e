"""`launcher=ray`: a worker on each of several Ray actors."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

from runner.config.experiment import Experiment
from runner.errors import ConfigError, RunError
from runner.extras import import_extra
from runner.machine import usable_cores
from runner.sweep.launcher import MOST_LOSSES, SlotLostError, Slots, core_shares, probe
from runner.sweep.process import search_path, worker_environment
from runner.sweep.supervisor import Task, Worker, record_loss


class _Host:
    """The actor. Its jobs run in a child process, so one that crashes costs no actor."""

    def __init__(self, cores: Sequence[int], env: dict[str, str]) -> None:
        self._worker = Worker(cores, env)

    def ready(self) -> None:
        """Answers once Ray has found the actor a node."""

    def run(self, task: Task) -> None:
        self._worker.run(task)


class _ActorSlot:
    def __init__(self, ray: Any, resources: dict[str, int], cores: Sequence[int], env: dict[str, str]) -> None:
        self._ray, self._is_closed = ray, False
        self._new_actor = partial(ray.remote(**resources)(_Host).remote, cores, env)
        self._actor: Any = None

    def wait_until_ready(self) -> None:
        """For as long as the cluster has no room, during which the other slots take the jobs."""
        for _ in range(MOST_LOSSES):
            self._actor = self._new_actor()
            with suppress(SlotLostError):
                return None if self._is_closed else self._answer(self._actor.ready.remote())
        raise RunError("Ray could not start a worker; every node needs this Python environment")

    def run(self, task: Task) -> None:
        try:
            self._answer(self._actor.run.remote(task))
        except SlotLostError as error:
            record_loss(task, KeyboardInterrupt() if self._is_closed else error)
            raise

    def _answer(self, call: Any) -> None:
        try:
            self._ray.get(call)
        except RunError as error:
            raise RunError(str(getattr(error, "cause", error))) from None
        except self._ray.exceptions.RayError as error:
            self._kill()  # One that is only out of reach must not go on with a job that another takes up.
            raise SlotLostError(f"Ray lost the worker: {str(error).strip().splitlines()[0]}") from None

    def _kill(self) -> None:
        if self._actor:
            with suppress(self._ray.exceptions.RayError):
                self._ray.kill(self._actor)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._kill()


class RayLauncher(Slots):
    def __init__(self, experiment: Experiment, devices: Sequence[str]) -> None:
        """`devices` are the kinds that the jobs ask for."""
        settings, workers = experiment.ray, experiment.workers
        if settings.gpus == 0 and "gpu" in devices:
            raise ConfigError("ray.gpus: device=gpu needs at least 1")
        address = settings.address or os.environ.get("RAY_ADDRESS")
        shares = [[] for _ in range(workers)] if address else core_shares(workers)
        self._ray = ray = _connect(address)
        try:
            cpus = settings.cpus or (1 if address else usable_cores() // workers)
            gpus = int(_wants_gpu(ray, devices)) if settings.gpus is None else settings.gpus
            _require_room(ray, workers, {"CPU": cpus, "GPU": gpus})
        except BaseException:
            ray.shutdown()
            raise
        wants_tpu = "tpu" in devices or ("auto" in devices and "TPU" in ray.cluster_resources())
        env = worker_environment(cpu_only=not (gpus or wants_tpu), cores=cpus)
        super().__init__([_ActorSlot(ray, {"num_cpus": cpus, "num_gpus": gpus}, share, env) for share in shares])

    def close(self) -> None:
        super().close()
        self._ray.shutdown()


def _wants_gpu(ray: Any, devices: Sequence[str]) -> bool:
    """Ray also counts GPUs that JAX cannot use, such as Apple's, so JAX is asked on a node that has one."""
    if "gpu" in devices or "auto" not in devices or "GPU" not in ray.cluster_resources():
        return "gpu" in devices
    try:
        return bool(ray.get(ray.remote(num_gpus=1)(probe).remote("auto", search_path()))["platform"] == "gpu")
    except ray.exceptions.RayError as error:
        raise RunError(f"JAX did not start on the cluster: {getattr(error, 'cause', error)}") from None


def _require_room(ray: Any, workers: int, each: dict[str, int]) -> None:
    """A worker's share must lie within one node."""
    needs = {kind: count for kind, count in each.items() if count}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(min(int(node.get(kind, 0)) // count for kind, count in needs.items()) for node in nodes)
    if workers > room:
        share = " and ".join(f"{count} {kind}" for kind, count in needs.items())
        raise ConfigError(f"workers: the cluster has room for {room} with {share} each, not {workers}")


def _connect(address: str | None) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name: listen on loopback alone.
    ray = import_extra("ray", "ray", "launcher=ray")
    quiet = {"logging_level": "ERROR", "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quiet)
            return ray
        # Even with the dashboard and usage statistics off, Ray starts an API server whose one module asks
        # cloud metadata addresses where it is. Jobs do not need that server.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init("local", num_cpus=usable_cores(), include_dashboard=False, **quiet)
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"ray.address: cannot reach a cluster at {address}: {error}") from None
    return ray
