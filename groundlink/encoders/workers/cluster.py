"""Connecting to the Ray cluster that the user names, and sizing a crew from its resources."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from groundlink.core.errors import UsageError
from groundlink.encoders.devices import choose_devices, has_bf16
from groundlink.encoders.workers.jobs import Batch, Job, Result

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
except ImportError as error:
    raise UsageError(
        "Ray is not installed. Run `pip install 'groundlink[ray]'` here and on each node."
    ) from error

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from groundlink.encoders.workers.actors import Crew, Staff, last_line

_CONNECT_SECONDS = 10


class Cluster:
    """Its actors last from one job to the next, and keep their models."""

    def __init__(self) -> None:
        self._staff: Staff | None = None
        # Fixed here, so that a node that joins cannot change a job's precision.
        self._gpu_nodes = [node for node in _nodes() if node["Resources"].get("GPU", 0) >= 1]
        self.gpu_count = sum(int(node["Resources"]["GPU"]) for node in self._gpu_nodes)

    @cached_property
    def has_bf16(self) -> bool:
        """Whether every card has it. Asking reserves nothing, so a busy node answers too."""
        ask: Any = ray.remote(num_cpus=0, max_calls=1)(_cards_have_bf16)
        places = (NodeAffinitySchedulingStrategy(n["NodeID"], soft=False) for n in self._gpu_nodes)
        try:
            return all(ray.get([ask.options(scheduling_strategy=p).remote() for p in places]))
        except ray.exceptions.RayError as error:
            raise UsageError(
                f"A node cannot use its GPUs ({last_line(error)}). "
                "Install groundlink and a CUDA build of torch there, or use device cpu."
            ) from error

    def crew(
        self, job: Job[Batch, Result], device: str, most: int, stop: threading.Event
    ) -> Crew[Batch, Result]:
        """An actor for each card, with its share of a node's cores, or else one for each core."""
        if device == "cpu":
            cpus, gpus = 1, 0
            room = sum(int(node["Resources"].get("CPU", 0)) for node in _nodes())
        else:
            totals = (node["Resources"] for node in self._gpu_nodes)
            cpus, gpus = min(int(total.get("CPU", 0) // total["GPU"]) for total in totals), 1
            room = self.gpu_count
        if not room:
            raise UsageError("The Ray cluster has no CPUs. Start a node that has some.")
        if self._staff is None or self._staff.gpus != gpus:
            self.close()  # Actors of the other kind hold the cores.
            self._staff = Staff(cpus, gpus)
        return Crew(self._staff, job, room, most, stop)

    def close(self) -> None:
        if self._staff:
            self._staff.dismiss()


def _cards_have_bf16() -> bool:
    return has_bf16(choose_devices("cuda"))


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """`address` is HOST:PORT or auto. Neither ever starts a cluster."""
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in ("auto", joined):
            raise UsageError(
                f"This process is connected to the Ray cluster at {joined}, not {address}. "
                "Give auto to use it, or call ray.shutdown() first."
            )
        with closing(Cluster()) as cluster:
            yield cluster
        return
    # Ray reports a worker's death on standard output, which is for data.
    with redirect_stdout(sys.stderr):
        try:
            _join(address)
            with closing(Cluster()) as cluster:
                yield cluster
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying a dead address for many minutes.
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level="error")
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"Cannot join the Ray cluster at {address} ({error}). Check the address, and run this "
            "command on one of the cluster's nodes, with the same versions of Python and Ray."
        ) from error


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    if parts.netloc != address or not (parts.hostname and parts.port):
        raise UsageError(f"{address!r} is no Ray address. Give the head's HOST:PORT, or auto.")
    return parts.hostname, parts.port
