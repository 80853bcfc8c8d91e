"""Two ranks against one: local processes, torchrun nodes and Slurm tasks, all on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import COMMAND, flags, weights, write_file
from hypothesis import given
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder

import shiftbench
from shiftbench import InputError, Interrupted, TrainingError
from shiftbench.data import BalancedSampler
from shiftbench.data.datamodule import batch_loader
from shiftbench.engine.world import World

PLAIN = {"method.plain": True, "method.coupled": True, "steps": 1}


def assert_equivalent(two, one):
    """After one SGD step from the same start, equal weights mean equal gradients."""
    torch.testing.assert_close(weights(two), weights(one), rtol=0, atol=1e-6)
    assert two.metrics == one.metrics
    assert two.metrics["n"] == 39
    for ours, theirs in zip(two.predictions, one.predictions, strict=True):
        assert ours | {"score": 0} == theirs | {"score": 0}
        assert float(ours["score"]) == pytest.approx(float(theirs["score"]), abs=1e-5)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_together(launches):
    processes = [subprocess.Popen(line, env=os.environ | extra) for line, extra in launches]
    try:
        assert [process.wait(180) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()


@pytest.mark.parametrize(
    "accelerator", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu(count=2))]
)
def test_two_ranks_take_the_step_that_one_does(toys, colours, accelerator):
    options = {"source": ImageFolder(colours["source"]), "target": colours["target"], **PLAIN}
    one, two = (
        shiftbench.fit("toy", **options, accelerator=accelerator, devices=n) for n in (1, 2)
    )
    assert_equivalent(two, one)


def test_two_torchrun_nodes(toys, colours):
    options = {"plugin": "toy", "accelerator": "cpu", **colours, **PLAIN}
    meeting = f"--nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    torchrun = [sys.executable, "-m", "torch.distributed.run", *meeting.split()]
    fits = [["fit", *flags(**options, out=out)] for out in ("earlier", "two")]
    script = write_file(
        "fits.py", f"from shiftbench.cli import main\nassert not any(map(main, {fits}))"
    )
    run_together([([*torchrun, "--node-rank", node, script], {}) for node in "01"])
    assert shiftbench.Run("two").record["config"]["num_nodes"] == 2
    assert_equivalent(shiftbench.Run("two"), shiftbench.fit(**options))


def test_two_slurm_tasks(toys, colours):
    options = {"plugin": "toy", "accelerator": "cpu", **colours, **PLAIN}
    step = {
        "NTASKS": "2",
        "STEP_NUM_TASKS": "2",
        "STEP_NUM_NODES": "2",
        "STEP_NODELIST": "127.0.0.1",
        "LOCALID": "0",
    }
    shared = {f"SLURM_{key}": value for key, value in step.items()} | {
        "MASTER_PORT": str(free_port())
    }
    line = [*COMMAND, "fit", *flags(**options, out="two")]
    run_together([(line, shared | {"SLURM_PROCID": rank}) for rank in "01"])
    assert shiftbench.Run("two").record["config"]["num_nodes"] == 2
    assert_equivalent(shiftbench.Run("two"), shiftbench.fit(**options))


def test_a_dead_rank_ends_the_run_quickly(toys, colours, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", "1:SIGKILL:step-3")
    monkeypatch.setenv("TOY_LOG", "log")
    with pytest.raises(TrainingError, match=r"Rank 1 died \(SIGKILL\)"):
        shiftbench.fit("toy", **colours, devices=2, accelerator="cpu")
    assert time.time() - Path("log").stat().st_mtime < 10


def test_a_signal_to_one_rank_saves_the_run(toys, colours, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", "1:SIGTERM:step-2")
    with pytest.raises(Interrupted, match="SIGTERM"):
        shiftbench.fit("toy", **colours, devices=2, accelerator="cpu", out="run")
    assert torch.load("run/work/first.ckpt", weights_only=True)["step"] == 3


def test_a_batch_that_does_not_divide_is_refused(toys, colours):
    with pytest.raises(InputError, match="--batch-size such as 6"):
        shiftbench.fit("toy", **colours, devices=2, batch_size=5, accelerator="cpu")


@pytest.mark.gpu(count=2)
def test_batch_norm_is_synchronised_on_gpus(tiny):
    still = {"min_area": 1, "flip": False, "jitter": 0, "hue": 0, "grey": 0}
    options = tiny | {"steps": 1, "precision": 32, "accelerator": "gpu", "method": still}
    one, two = (weights(shiftbench.fit("erm", **options, devices=n)) for n in (1, 2))
    name = "encoder.net.bn1.running_var"
    torch.testing.assert_close(two[name], one[name], rtol=0.02, atol=0)


@pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:.*fork")
def test_a_gpus_loader_workers_need_nothing_pickled():
    loader = batch_loader(lambda step: (step, os.getpid()), range(64), torch.device("cuda"))
    steps, processes = zip(*loader, strict=True)
    assert steps == tuple(range(64))
    assert os.getpid() not in processes


@given(st.integers(0, 70), st.integers(1, 9), st.integers(1, 5))
def test_shards_cover_each_image_once(count, size, ranks):
    shards = [World(torch.device("cpu"), rank, ranks).batches(count, size) for rank in range(ranks)]
    assert sorted(i for shard in shards for batch in shard for i in batch) == list(range(count))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 4), st.integers(0, 20))
def test_every_share_of_a_batch_is_balanced(groups, ranks, step):
    groups, kinds = torch.tensor(groups), sorted(set(groups))
    sampler = BalancedSampler(groups, len(kinds) * ranks, seed=0)
    earlier = [sampler(before) for before in range(step)]
    batch = sampler(step)
    assert batch == BalancedSampler(groups, len(kinds) * ranks, seed=0)(step)
    assert groups[batch].view(ranks, -1).tolist() == [kinds] * ranks
    drawn = torch.tensor([*earlier, batch]).flatten().bincount(minlength=len(groups))
    assert all(drawn[groups == kind].max() - drawn[groups == kind].min() <= 1 for kind in kinds)
