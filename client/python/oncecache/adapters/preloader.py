"""A thread that loads what the job used last time, while the framework still traces.

It only guesses. Each program is fetched by its key as usual, and a guess takes the place of loading
that hit only if it was made from the same entry, under the same terms.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..client import Client
from ..entry import Entry

# What a job that has changed its ways may hold in vain, and for how long. Loaded, an executable
# takes about three times its size.
_ENTRIES_MAX = 16
_BYTES_MAX = 64 << 20
_IDLE_TIMEOUT_S = 600

# Gives the terms and the executable, or raises for an entry that it passes over.
Load = Callable[[Entry], tuple[object, Any]]


class Preloaded(NamedTuple):
    entry_id: bytes | None
    size: int
    # All else that went into the load.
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
            # Once Python is on its way out, it is too late for atexit.
            if self._started or not threading.main_thread().is_alive():
                return
            self._started = True
        atexit.register(self._stop)
        threading.Thread(
            target=self._run, args=[prepare()], name="oncecache-preloader", daemon=True
        ).start()

    def claim(self, key: str, entry: Entry, load_options: Callable[[], object]) -> Any:
        """The executable of this hit, or None if the caller must load it. Each is given once."""
        # A forked child has the lock, and not the thread.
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
        while (oldest := next(iter(self._preloaded))) != key:
            del self._preloaded[oldest]

    def _run(self, load: Load) -> None:
        # A client of its own, so that its trouble neither is told nor makes the job shun the cache.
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
        made = {}
        try:
            # If the entry is at fault, the load that counts will find that out.
            with contextlib.suppress(Exception):
                made[key] = Preloaded(entry.id, size, *load(entry))
        finally:
            with self._changed:
                self._preloaded |= made
                made.clear()
                self._loading = None
                self._changed.notify_all()

    def _await(self, condition: Callable[[], bool]) -> None:
        while not (self._stopping or condition()):
            if not self._changed.wait(_IDLE_TIMEOUT_S):
                self._stopping = True
                self._preloaded.clear()

    def _stop(self) -> None:
        """Lets a load end, even after Ctrl-C: to end a thread that is in C++ aborts the process."""
        while os.getpid() == self._pid:
            with contextlib.suppress(KeyboardInterrupt, SystemExit), self._changed:
                self._stopping = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._loading is None)
                self._preloaded.clear()
                return
