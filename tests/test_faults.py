"""Kills, signals, full disks and diverging losses."""

import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import COMMAND, assert_same_run, command, flags, wait_for

import shiftbench
from shiftbench import InputError, Interrupted, TrainingError

pytestmark = pytest.mark.usefixtures("toys")

KILLS = int(os.environ.get("SHIFTBENCH_TEST_KILLS", 4))


def start(log, **options):
    """A fit in the background, once it has begun to compute."""
    line = [*COMMAND, "fit", *flags(plugin="toy", accelerator="cpu", **options)]
    process = subprocess.Popen(line, env=os.environ | {"TOY_LOG": log}, stdout=subprocess.DEVNULL)
    wait_for(lambda: Path(log).exists() or process.poll() is not None)
    return process


@pytest.mark.parametrize("devices", [1, 2])
def test_kills_at_random_moments_lose_nothing(colours, devices):
    options = {**colours, "steps": 12, "devices": devices, "checkpoint_seconds": 0}
    options |= {"method.pause": 0.02, "accelerator": "cpu"}
    unbroken = shiftbench.fit("toy", **options, out="unbroken")
    del options["accelerator"]
    moments, kills, attempt = random.Random(devices), 0, 0
    while kills < KILLS // 2:
        out, status = f"run{attempt}", None
        while status != 0:
            attempt += 1
            process = start(f"log{attempt}", **options, out=out)
            if kills < KILLS // 2:
                time.sleep(moments.uniform(0, 0.6))
                process.kill()
            status = process.wait()
            kills += status == -signal.SIGKILL
            assert status in (0, -signal.SIGKILL)
        assert_same_run(out, unbroken)


@pytest.mark.parametrize(
    ("name", "place", "then"),
    [
        ("SIGTERM", "step-2", "step-3"),
        ("SIGINT", "predict", "predict"),
        ("SIGINT", "target-0", "target-32"),
    ],
)
def test_a_signal_saves_and_the_same_call_goes_on_from_there(
    colours, monkeypatch, name, place, then
):
    options, handler = {**colours, "accelerator": "cpu"}, signal.getsignal(signal.Signals[name])
    monkeypatch.setenv("TOY_SIGNAL", f"0:{name}:{place}")
    with pytest.raises(Interrupted, match=name):
        shiftbench.fit("toy", **options, out="run")
    assert signal.getsignal(signal.Signals[name]) == handler
    with pytest.raises(InputError, match="not finished"):
        shiftbench.Run("run")
    monkeypatch.delenv("TOY_SIGNAL")
    monkeypatch.setenv("TOY_LOG", "log")
    shiftbench.fit("toy", **options, out="run")
    assert Path("log").read_text().split()[0] == then
    assert_same_run("run", shiftbench.fit("toy", **options))


@pytest.mark.parametrize(("number", "devices"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_exit_status_after_a_signal_and_exclusive_folders(colours, number, devices):
    options = {**colours, "devices": devices, "steps": 10_000, "method.pause": 0.01, "out": "run"}
    process = start("log", **options)
    try:
        with pytest.raises(InputError, match="Another process"):
            shiftbench.fit("toy", **options, accelerator="cpu")
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    finally:
        process.kill()
    assert torch.load("run/work/first.ckpt", weights_only=True)["step"] > 10


def test_a_full_disk_keeps_the_last_good_checkpoint(colours, monkeypatch):
    options = {"plugin": "toy", **colours, "accelerator": "cpu", "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(Interrupted):  # noqa: PT012
        patch.setenv("TOY_SIGNAL", "0:SIGTERM:step-2")
        shiftbench.fit(**options, out="run")
    good = Path("run/work/first.ckpt").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2,) * 2)

    done = command("fit", *flags(**options, out="run"), preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert done.stderr.strip().endswith("first.ckpt: File too large.")
    assert [path.read_bytes() for path in Path("run/work").iterdir()] == [good]
    assert_same_run(shiftbench.fit(**options, out="run"), shiftbench.fit(**options))


def test_a_non_finite_loss_says_where(colours):
    with pytest.raises(TrainingError, match="broken loss is not finite at step 3 of stage 'first'"):
        shiftbench.fit("toy", **colours, method={"nan_at": 3}, checkpoint_seconds=0, out="run")
    assert torch.load("run/work/first.ckpt", weights_only=True)["step"] == 2


def test_a_module_can_end_its_stage_early(colours):
    run = shiftbench.fit("toy", **colours, select="last", method={"stop_at": 3})
    assert [run.record["stages"][name]["steps"] for name in ("first", "second")] == [3, 3]
