from pathlib import Path

import pytest
from helpers import write_domain


@pytest.fixture
def toys(monkeypatch):
    """Installs the plugins of `toys/`, for this process and those it starts."""
    folder = str(Path(__file__).with_name("toys"))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", folder)


@pytest.fixture
def colours(tmp_path):
    """Options naming a source of 30 images and a target of 39, of three colours."""
    return {
        "source": write_domain(tmp_path / "data/day"),
        "target": write_domain(tmp_path / "data/night", count=13),
    }


@pytest.fixture
def tiny(colours):
    """Options that make a real plugin finish in a moment."""
    return {**colours, "backbone": "demo", "image_size": 32, "steps": 4, "batch_size": 6}
