"""Spreading cells over processes, GPUs or a cluster."""

import os
import queue
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path
from typing import Any

import torch

from shiftbench.config import BenchOptions, RunConfig
from shiftbench.errors import InputError
from shiftbench.grid.worker import Order, Worker

_JOBS_ON_A_CLUSTER = 32
_MINUTES_ON_A_CLUSTER = 24 * 60


class Submitter:
    """Runs each order as a job of a submitit executor."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._job: Any = None

    def run(self, order: Order) -> str | None:
        """Why the order failed, if it did."""
        try:
            self._job = self._executor.submit(order)
            failure: str | None = self._job.result()
        except RuntimeError as error:  # All of submitit's are.
            return str(error).strip()
        finally:
            self._job = None
        return failure

    def stop(self) -> None:
        """Cancel the running job."""
        if job := self._job:
            job.cancel(check=False)

    def close(self) -> None:
        """Nothing is held between jobs."""


def _executor(bench: BenchOptions, config: RunConfig, logs: Path) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("--cluster needs submitit: pip install submitit") from None
    settings = {"name": "shiftbench", "timeout_min": _MINUTES_ON_A_CLUSTER}
    if bench.cluster == "slurm" and config.accelerator != "cpu":
        settings["gpus_per_node"] = config.devices
    try:
        executor = submitit.AutoExecutor(logs, bench.cluster)
        executor.update_parameters(**(settings | bench.resources))
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise InputError(f"--cluster {bench.cluster}: {error}") from error
    return executor


def environments(jobs: int | None, devices: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """Each local worker's share of the cores and the `gpus`. By default, no two share a GPU."""
    jobs = jobs or max(1, len(gpus) // devices)
    if jobs == 1:
        return [{}]
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))}
    if not gpus:
        return [threads] * jobs
    shares = (
        [gpus[(job * devices + n) % len(gpus)] for n in range(devices)] for job in range(jobs)
    )
    return [threads | {"CUDA_VISIBLE_DEVICES": ",".join(own)} for own in shares]


def hire(bench: BenchOptions, config: RunConfig, logs: Path) -> Sequence[Worker | Submitter]:
    """One worker for each cell that may run at a time. None starts before it has an order."""
    if bench.cluster:
        executor = _executor(bench, config, logs)
        jobs = bench.jobs or (_JOBS_ON_A_CLUSTER if bench.cluster == "slurm" else 1)
        return [Submitter(executor) for _ in range(jobs)]
    count = 0 if config.accelerator == "cpu" else torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    shares = environments(bench.jobs, config.devices, visible.split(",")[:count])
    if len(shares) == 1:
        return [Worker(shares[0], None)]
    logs.mkdir(exist_ok=True)
    return [Worker(share, logs / f"worker-{place}.log") for place, share in enumerate(shares)]


def run_all(
    orders: Mapping[Path, Order], workers: Sequence[Worker | Submitter]
) -> Generator[tuple[Path, str | None]]:
    """Each order's key as it ends, and why it failed, if it did. Leaving early stops the rest."""
    idle: queue.Queue[Worker | Submitter] = queue.Queue()
    for worker in workers:
        idle.put(worker)

    def run(order: Order) -> str | None:
        worker = idle.get()
        try:
            return worker.run(order)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    futures = {pool.submit(run, order): key for key, order in orders.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        while running := [future for future in futures if not future.done()]:
            for worker in workers:
                worker.stop()
            wait(running, timeout=5)
        for worker in workers:
            worker.close()
