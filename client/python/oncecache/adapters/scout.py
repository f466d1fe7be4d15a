"""A thread that loads what the job used last time, while the framework still traces.

It only guesses. Each program is fetched by its key as usual, and a guess takes the place of loading
that hit only if it was made from the same entry, under the same terms.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..entry import Entry

# What a job that has changed its ways may hold in vain, and for how long.
_GUESSES_MAX = 16
_BYTES_MAX = 1 << 30
_PATIENCE_S = 600


class Guess(NamedTuple):
    entry_id: bytes | None
    size: int
    # All else that went into the load.
    terms: object
    executable: Any


class Scout:
    def __init__(
        self, entries: Iterator[tuple[str, Entry]], load: Callable[[Entry], tuple[object, Any]]
    ) -> None:
        """`load` gives the terms and the executable, or raises for an entry that it passes over."""
        self._entries, self._load = entries, load
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._guesses: dict[str, Guess] = {}
        self._asked_for: set[str] = set()
        self._loading: str | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="oncecache-scout", daemon=True)

    def start(self) -> None:
        # A process may be out of threads, or on its way out.
        with contextlib.suppress(RuntimeError):
            self._thread.start()
            # Python would end the thread in the middle of C++, which aborts the process.
            atexit.register(self._stop)

    def claim(self, key: str, entry: Entry, terms: Callable[[], object]) -> Any:
        """The executable of this hit, or None if the caller must load it. Each is given once."""
        # A forked child has the lock, and not the thread.
        if os.getpid() != self._process:
            return None
        with self._changed:
            self._asked_for.add(key)
            self._changed.wait_for(lambda: self._loading != key)
            if key in self._guesses and self._is_full():
                self._forget_before(key)
            guess = self._guesses.pop(key, None)
            self._changed.notify_all()
        if guess and guess.entry_id == entry.id and guess.terms == terms():
            return guess.executable
        return None

    def _is_full(self) -> bool:
        held = sum(guess.size for guess in self._guesses.values())
        return len(self._guesses) >= _GUESSES_MAX or held >= _BYTES_MAX

    def _forget_before(self, key: str) -> None:
        while (oldest := next(iter(self._guesses))) != key:
            del self._guesses[oldest]

    def _run(self) -> None:
        # The fetches tell of any trouble with the cache.
        with contextlib.suppress(Exception):
            for key, entry in self._entries:
                self._guess(key, entry)
                if not self._await(lambda: not self._is_full()):
                    break
        self._await(lambda: not self._guesses)

    def _guess(self, key: str, entry: Entry) -> None:
        with self._changed:
            if key in self._asked_for or self._stopping:
                return
            self._loading = key
        made = {}
        try:
            # If the entry is at fault, the load that counts will find that out.
            with contextlib.suppress(Exception):
                made[key] = Guess(entry.id, entry.executable.nbytes, *self._load(entry))
        finally:
            with self._changed:
                self._guesses |= made
                self._loading = None
                self._changed.notify_all()

    def _await(self, condition: Callable[[], bool]) -> bool:
        """False if it is time to end."""
        with self._changed:
            while not (self._stopping or condition()):
                if not self._changed.wait(_PATIENCE_S):
                    self._stopping = True
            if self._stopping:
                self._guesses.clear()
            return not self._stopping

    def _stop(self) -> None:
        if os.getpid() == self._process:
            with self._changed:
                self._stopping = True
                self._changed.notify_all()
            self._thread.join()
