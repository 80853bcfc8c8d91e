"""The checks of `shiftbench check`, for a plugin's own tests.

```python
@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return Trial("mixstyle", tmp_path_factory.mktemp("trial"))


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(trial, check):
    check(trial)
```
"""

from shiftbench.testing.checks import CHECKS, CheckFailed
from shiftbench.testing.trial import Trial

__all__ = ["CHECKS", "CheckFailed", "Trial"]
