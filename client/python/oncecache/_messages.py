"""Messages for the user. They go to stderr, however the program has configured `logging`."""

import contextlib
import sys

_logged: set[str] = set()


def say(message: str) -> None:
    # A closed or missing stderr must not fail a job. A single write keeps the lines of several
    # workers from mixing.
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
