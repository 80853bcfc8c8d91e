"""Every installed plugin passes `shiftbench check`."""

import pytest

from shiftbench import registry
from shiftbench.testing import CHECKS, Trial


@pytest.fixture(scope="module", params=registry.plugin_names())
def trial(request, tmp_path_factory):
    return Trial(request.param, tmp_path_factory.mktemp("trial"))


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(trial, check):
    check(trial)
