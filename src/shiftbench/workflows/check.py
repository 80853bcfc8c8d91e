"""`check`: whether a plugin keeps the contract."""

import tempfile
import traceback
from typing import Any

from shiftbench.errors import ShiftbenchError
from shiftbench.progress import progress_bar
from shiftbench.testing import CHECKS, CheckFailed, Trial


def check(plugin: str, **options: Any) -> dict[str, str | None]:
    """Run every check on a plugin's demo data. Returns why each failed, or None if it passed.

    Args:
        **options: Further options of `fit`, such as `method={"variant": ...}`.
    """
    outcomes: dict[str, str | None] = {}
    with (
        tempfile.TemporaryDirectory(prefix="shiftbench-") as folder,
        progress_bar("Checking", len(CHECKS), unit="check") as bar,
    ):
        trial = Trial(plugin, folder, **options)
        for each in CHECKS:
            try:
                each(trial)
                outcomes[each.__name__] = None
            except (CheckFailed, ShiftbenchError) as error:
                outcomes[each.__name__] = str(error)
            except Exception as error:
                outcomes[each.__name__] = "".join(traceback.format_exception(error, limit=-2))
            bar.update()
    return outcomes
