"""Keeps every test, the plugins' included, offline and out of the user's cache."""

import os

import pytest
from hypothesis import settings

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Only `pytest -m gpu` sees a GPU, since the other tests expect a CPU's exact results."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    for variable in ("SHIFTBENCH_CACHE", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        os.environ[variable] = str(tmp_path_factory.mktemp(variable.lower()))


@pytest.fixture(autouse=True)
def _scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        import torch

        if torch.cuda.device_count() < marker.kwargs.get("count", 1):
            pytest.skip("needs `pytest -m gpu`, and enough CUDA devices")


@pytest.fixture
def colours(tmp_path):
    """Options naming a source of 30 images and a target of 39, of three colours."""
    from helpers import write_domain  # Only now, since its imports read the environment.

    return {
        "source": write_domain(tmp_path / "data/day"),
        "target": write_domain(tmp_path / "data/night", count=13),
    }


@pytest.fixture
def tiny(colours):
    """Options that make a real plugin finish in a moment."""
    return {**colours, "backbone": "demo", "image_size": 32, "steps": 4, "batch_size": 6}
