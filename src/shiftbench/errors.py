"""Errors that the command line shows as a short message and an exit status."""

import difflib
import signal
from collections.abc import Iterable


class ShiftbenchError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class InputError(ShiftbenchError, ValueError):
    """Bad data, options or usage."""

    exit_status = 2


class TrainingError(ShiftbenchError, RuntimeError):
    """A run that started and cannot go on."""


class SettingError(ShiftbenchError, RuntimeError):
    """A plugin asked for data that its declared setting does not allow."""


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM ended the run. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        name = signal.Signals(self.signal_number).name
        return f"Stopped by {name}. A fit keeps its work: the same command resumes it."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence proposing the choice closest to a misspelt word, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[closest[0]]}'?" if closest else ""
