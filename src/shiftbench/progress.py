"""Progress on standard error, the only thing that the Python functions print."""

import sys

from tqdm import tqdm


def progress_bar(
    label: str, total: int, *, unit: str = "image", done: int = 0, show: bool = True
) -> tqdm:
    """A bar with the time left. In a log file it appears for long work only, twice a minute."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        disable=not show,
        leave=not terminal,
        delay=0.5 if terminal else 5,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        dynamic_ncols=True,
    )


def announce(message: str) -> None:
    """A line of progress that stays."""
    tqdm.write(message, sys.stderr)
