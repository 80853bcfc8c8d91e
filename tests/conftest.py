from pathlib import Path

import pytest


@pytest.fixture
def toys(monkeypatch):
    """Installs the plugins of `toys/`, for this process and those it starts."""
    folder = str(Path(__file__).with_name("toys"))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", folder)
