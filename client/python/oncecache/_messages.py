"""Lines for people. They go to stderr, whatever the program has done to `logging`."""

import contextlib
import sys

_logged: set[str] = set()


def say(message: str) -> None:
    # A closed or missing stderr is no reason to fail a job. One write keeps workers' lines whole.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"oncecache: {message}\n")
        sys.stderr.flush()


def is_first_time(cause: str) -> bool:
    """True the first time that this process meets `cause`."""
    first = cause not in _logged
    _logged.add(cause)
    return first


def say_once(cause: str, message: str) -> None:
    if is_first_time(cause):
        say(message)


def describe(error: BaseException) -> str:
    """An exception in one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
