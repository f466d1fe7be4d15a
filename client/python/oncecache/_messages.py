"""Messages for the user. They go to stderr, however the program has configured `logging`."""

import contextlib
import sys

from ._library import Error, encode_message, library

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
    """Prints the first message of each cause, unless this process or its job has printed it."""
    if is_first_time(cause) and _is_new(message):
        say(message)


def mark_said(cause: str, message: str) -> None:
    """For a message that was printed as part of another, so that say_once() does not repeat it."""
    if is_first_time(cause):
        _is_new(message)


def _is_new(message: str) -> bool:
    return is_first_time(f"message {message}") and is_first_in_job(message)


def is_first_in_job(message: str) -> bool:
    try:
        return bool(library().oncecache_is_first_in_job(encode_message(message)))
    except Error:
        return True


def describe(error: BaseException) -> str:
    """An exception in one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
