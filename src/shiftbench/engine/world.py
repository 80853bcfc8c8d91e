"""The processes of a run, and what they tell each other."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import SLURMEnvironment

from shiftbench.config import RuntimeOptions
from shiftbench.engine.hardware import device_type, keep_freed_memory
from shiftbench.errors import InputError, TrainingError

# A dead rank is noticed at once, by its closed sockets. This bounds waiting for a busy one.
_PATIENCE = timedelta(hours=12)


class Placement(NamedTuple):
    """Where a process stands among the ranks, and where they meet."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    rendezvous: str


@dataclass(frozen=True)
class World:
    """This process's view of the run. Messages go over gloo, so that they never stall a GPU."""

    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    group: Any = None

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes results and shows progress."""
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def from_first[T](self, value: T) -> T:
        """The first rank's value. No rank returns before all have called."""
        return self.gather(value if self.is_first else None)[0]  # type: ignore[return-value]

    def largest(self, values: Sequence[int]) -> list[int]:
        """The maximum of each value over the ranks."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.group)
        return tensor.tolist()

    def barrier(self) -> None:
        """Wait for every rank."""
        self.largest([0])

    @contextmanager
    def first_rank_first(self) -> Iterator[None]:
        """Let the first rank fill the caches before the others run the same block."""
        if not self.is_first:
            self.barrier()
        yield
        if self.is_first:
            self.barrier()

    def batches(self, count: int, size: int) -> list[range]:
        """This rank's batches of `count` items: unpadded, and cut alike for any number of ranks."""
        starts = range(self.rank * size, count, self.size * size)
        return [range(start, min(start + size, count)) for start in starts]


def launcher_placement() -> Placement | None:
    """The placement that torchrun or srun gave this process, if it is one of several."""
    env = os.environ
    if int(env.get("WORLD_SIZE", 1)) > 1 and "RANK" in env:
        local = int(env.get("LOCAL_RANK", 0)), int(env.get("LOCAL_WORLD_SIZE", 1))
        return Placement(int(env["RANK"]), int(env["WORLD_SIZE"]), *local, "env://")
    # Only srun sets the step's variables; a batch script alone is a single process.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        nodes = env["SLURM_STEP_NODELIST"]
        host = env.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)
        port = env.get("MASTER_PORT") or 15000 + int(env["SLURM_JOB_ID"]) % 10000
        local = int(env["SLURM_LOCALID"]), size // int(env["SLURM_STEP_NUM_NODES"])
        return Placement(int(env["SLURM_PROCID"]), size, *local, f"tcp://{host}:{port}")
    return None


@contextmanager
def joined(options: RuntimeOptions, placement: Placement | None) -> Iterator[World]:
    """Meet the other ranks, if there are any."""
    keep_freed_memory()
    if placement is None:
        if options.num_nodes > 1:
            raise InputError(
                "--num-nodes needs a launcher: start the command with torchrun or srun."
            )
        device = torch.device("cuda", 0) if device_type(options) == "cuda" else torch.device("cpu")
        yield World(device)
        return
    rank, size, local_rank, local_size, rendezvous = placement
    if options.devices not in (1, local_size) or options.num_nodes not in (1, size // local_size):
        raise InputError(
            f"The launcher started {local_size} processes on each of {size // local_size} nodes, "
            "which disagrees with --devices or --num-nodes. Leave those flags out."
        )
    device = torch.device("cpu")
    if device_type(options.model_copy(update={"devices": local_size})) == "cuda":
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    if not dist.is_initialized():  # A script's later runs share the group of its first.
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, rendezvous, _PATIENCE, size, rank)
        atexit.register(dist.destroy_process_group)
    group = None if dist.get_backend() == "gloo" else _message_group()
    try:
        yield World(device, rank, size, local_rank, local_size, group)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise RankLost(
                f"Rank {rank} lost another rank. The same command resumes a fit."
            ) from error
        raise


@cache
def _message_group() -> Any:
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


class RankLost(TrainingError):
    """The symptom, on the ranks that are left, of a failure on another."""
