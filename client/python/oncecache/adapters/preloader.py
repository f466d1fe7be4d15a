"""A thread that loads the executables that the job used last time, while the framework traces.

The daemon lists those entries in order, and the thread loads a bounded number ahead of the job. The
list is only a hint. Each program is still fetched by its key, and claim() returns a preloaded
executable only if it came from the same entry, with the same load options.

Every error in the thread is ignored, since the job then loads the entry itself. The thread frees
its executables and stops if the job claims nothing for ten minutes, and at exit.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..client import Client
from ..entry import Entry

# These bound the memory that is wasted, and for how long, if the job no longer uses the same
# programs. A loaded executable takes about three times its serialized size.
_ENTRIES_MAX = 16
_BYTES_MAX = 64 << 20
_IDLE_TIMEOUT_S = 600

# Returns the load options and the executable, or raises for an entry that it skips.
Load = Callable[[Entry], tuple[object, Any]]


class Preloaded(NamedTuple):
    entry_id: bytes | None
    size: int
    # Everything besides the entry that the loaded executable depends on.
    load_options: object
    executable: Any


class Preloader:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._preloaded: dict[str, Preloaded] = {}
        self._requested: set[str] = set()
        self._loading: str | None = None
        self._next_size = 0
        self._started = self._stopping = False

    def start_once(self, prepare: Callable[[], Load]) -> None:
        if self._started:
            return
        with self._changed:
            # Once Python is shutting down, an atexit handler would no longer run.
            if self._started or not threading.main_thread().is_alive():
                return
            self._started = True
        atexit.register(self._stop)
        threading.Thread(
            target=self._run, args=[prepare()], name="oncecache-preloader", daemon=True
        ).start()

    def claim(self, key: str, entry: Entry, load_options: Callable[[], object]) -> Any:
        """Hands over the executable that was preloaded for this hit, or returns None."""
        # A forked child has no preloader thread, and its copy of the lock may be held.
        if os.getpid() != self._pid:
            self._started = True
            return None
        with self._changed:
            self._requested.add(key)
            self._changed.wait_for(lambda: self._loading != key)
            if key in self._preloaded and not self._has_capacity():
                self._drop_before(key)
            preloaded = self._preloaded.pop(key, None)
            self._changed.notify_all()
        if (
            preloaded
            and preloaded.entry_id == entry.id
            and preloaded.load_options == load_options()
        ):
            return preloaded.executable
        return None

    def _has_capacity(self) -> bool:
        held = sum(preloaded.size for preloaded in self._preloaded.values())
        return len(self._preloaded) < _ENTRIES_MAX and held + self._next_size <= _BYTES_MAX

    def _drop_before(self, key: str) -> None:
        """Frees the executables that the job has skipped, so that the thread can go on."""
        while (oldest := next(iter(self._preloaded))) != key:
            del self._preloaded[oldest]

    def _run(self, load: Load) -> None:
        # A separate client, so that an error here is not logged.
        with contextlib.suppress(Exception):
            for key, entry in Client(log=lambda _message: None).foresee():
                if entry.executable.nbytes <= _BYTES_MAX:
                    self._preload(key, entry, load)
                if self._stopping:
                    break
        with self._changed:
            self._await(lambda: not self._preloaded)

    def _preload(self, key: str, entry: Entry, load: Load) -> None:
        with self._changed:
            self._next_size = size = entry.executable.nbytes
            self._await(lambda: key in self._requested or self._has_capacity())
            self._next_size = 0
            if key in self._requested or self._stopping:
                return
            self._loading = key
        # Cleared under the lock, so that this thread never holds the last reference to the
        # executable.
        made = {}
        try:
            # If the entry is bad, the job's own load will fail too, and reject it.
            with contextlib.suppress(Exception):
                made[key] = Preloaded(entry.id, size, *load(entry))
        finally:
            with self._changed:
                self._preloaded |= made
                made.clear()
                self._loading = None
                self._changed.notify_all()

    def _await(self, condition: Callable[[], bool]) -> None:
        """Waits for `condition`. Stops the preloader if nothing happens for _IDLE_TIMEOUT_S."""
        while not (self._stopping or condition()):
            if not self._changed.wait(_IDLE_TIMEOUT_S):
                self._stopping = True
                self._preloaded.clear()

    def _stop(self) -> None:
        """Waits for the load in progress, even after Ctrl-C.

        The process would abort if Python ended a daemon thread while that is in C++ code.
        """
        while os.getpid() == self._pid:
            with contextlib.suppress(KeyboardInterrupt, SystemExit), self._changed:
                self._stopping = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._loading is None)
                self._preloaded.clear()
                return
