"""The client: get_or_compile(), fetch_and_load(), and the steps that they are made of.

The library's own versions of those two take callbacks, and neither Ctrl-C nor an exception can pass
through a C call. So they are put together here from the library's steps.
"""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ._library import (
    KEY_SIZE,
    SCOPE_SIZE,
    Buffer,
    Error,
    Handle,
    InvalidError,
    LogFunction,
    Status,
    checked_id,
    data_and_size,
    decode,
    encode,
    encode_message,
    library,
    milliseconds,
)
from ._messages import describe, is_first_time, say
from .entry import Draft, Entry, as_draft, draft_in_c, entry_from_c, entry_from_draft
from .key import Key
from .lease import Lease, Published

# The kernel may deliver SIGINT to another thread, which does not interrupt this one's wait. So a
# wait returns to Python this often.
_SLICE_MS = 100

Loaded = TypeVar("Loaded")


class Client:
    """Settings, and connections to the daemon. May be shared between threads, and across fork.

    `socket`, `namespace` and `wait` (seconds) override ONCECACHE_SOCKET, ONCECACHE_NAMESPACE and
    ONCECACHE_WAIT. `log` gets one line for each cause of trouble; by default it goes to stderr.
    The hits and waits of a `timed` client count as time saved only through note_time().
    """

    def __init__(
        self,
        *,
        socket: str | os.PathLike[str] | None = None,
        namespace: str | None = None,
        wait: float | None = None,
        log: Callable[[str], None] = say,
        timed: bool = False,
    ) -> None:
        c = library()
        self._log = log
        self._log_callback = LogFunction(lambda _user, _level, message: log(decode(message)))
        self._handle = Handle(c.oncecache_client_free)
        c.oncecache_client_new(self._handle.out)
        c.oncecache_client_set_log(self._handle, self._log_callback, None)
        self._is_timed = timed
        c.oncecache_client_set_timed(self._handle, timed)
        if socket is not None:
            c.oncecache_client_set_socket(self._handle, encode(socket))
        if namespace is not None:
            c.oncecache_client_set_namespace(self._handle, encode(namespace))
        if wait is not None:
            c.oncecache_client_set_wait(self._handle, milliseconds(wait))

    def get_or_compile(self, key: Key, compile: Callable[[Lease], Draft | Buffer]) -> Entry:
        """Returns the entry, either from the cache or made by `compile` and published.

        If the cache has a problem, that is logged and `compile` is called. An exception from
        `compile` reaches the caller.
        """
        found = self.fetch(key)
        if isinstance(found, Entry):
            return found
        with found as lease:
            start = time.monotonic_ns()
            draft = as_draft(compile(lease))
            entry = entry_from_draft(draft, time.monotonic_ns() - start)
            self.publish_or_log(lease, draft)
        return entry

    def fetch(self, key: Key, *, wait: float | None = None) -> Entry | Lease:
        """Returns a hit, or a Lease that tells the caller to compile.

        While another worker compiles, it waits for up to `wait` seconds. If the cache has a
        problem, the Lease is a pass.
        """
        with self._request(key, wait) as request:
            return self._wait(request)

    def fetch_and_load(
        self,
        key: Key,
        load: Callable[[Entry], Loaded],
        *,
        front_end: str,
        wait: float | None = None,
        propagate: tuple[type[Exception], ...] = (),
    ) -> Loaded | Lease:
        """Like fetch(), but passes a hit to `load` and returns what that returns.

        If `load` raises an Exception, the entry is rejected and the key is fetched again. After a
        second failure the result is a pass, which is counted as "<front_end>.will_not_load".
        Ctrl-C and the exceptions in `propagate` reach the caller, and leave the entry in the cache.
        """
        with self._request(key, wait) as request:
            # The library decides how often to try: it ends this loop by answering with a pass.
            while isinstance(found := self._wait(request), Entry):
                began_ns, began_cpu_ns = time.monotonic_ns(), time.process_time_ns()
                try:
                    loaded = load(found)
                except propagate:
                    raise
                except Exception as error:
                    if is_first_time("reject"):
                        self._log(f"the cached {key.name} would not load: {describe(error)}")
                    library().oncecache_request_reject(
                        request, encode(front_end), encode_message(describe(error))
                    )
                else:
                    with contextlib.suppress(Error):
                        self.note_loaded(key)
                        if not self._is_timed:
                            cpu_ns = time.process_time_ns() - began_cpu_ns
                            self.note_time(time.monotonic_ns() - began_ns, cpu_ns)
                    return loaded
            return found

    def lookup(self, key: Key) -> Entry | None:
        """Never leases, and never waits for a compile."""
        entry = Handle(library().oncecache_entry_free)
        library().oncecache_lookup(self._handle, key._handle, entry.out)
        return entry_from_c(entry) if entry else None

    def lookup_many(self, keys: Sequence[Key]) -> list[Entry | None]:
        """lookup() for each key, in few requests."""
        # A sequence may create each key on demand. The list keeps them alive, as C gets only their
        # addresses.
        keys = list(keys)
        c, pointers = library(), ctypes.c_void_p * len(keys)
        found, size = pointers(), ctypes.sizeof(ctypes.c_void_p)
        entries = [
            Handle(c.oncecache_entry_free, ctypes.c_void_p.from_buffer(found, index * size))
            for index in range(len(keys))
        ]
        asked = pointers(*(key._handle._as_parameter_ for key in keys))
        c.oncecache_lookup_many(self._handle, asked, len(keys), found)
        return [entry_from_c(entry) if entry else None for entry in entries]

    def foresee(self) -> Iterator[tuple[str, Entry]]:
        """Under `oncecache run`, the keys (in hex) and entries that the command used last time.

        They are for preloading. Use one only after a fetch has hit with the same key and id.
        """
        c, position, digest = library(), ctypes.c_uint64(), ctypes.create_string_buffer(KEY_SIZE)
        while True:
            entry = Handle(c.oncecache_entry_free)
            c.oncecache_foresee(self._handle, ctypes.byref(position), digest, entry.out)
            if not entry:
                return
            yield digest.raw.hex(), entry_from_c(entry)

    def read_attachment(self, key: Key, name: str) -> memoryview | None:
        entry = Handle(library().oncecache_entry_free)
        library().oncecache_read_attachment(self._handle, key._handle, encode(name), entry.out)
        return entry_from_c(entry).parts[name] if entry else None

    def publish(self, key: Key, made: Draft | Buffer) -> Published:
        """Publishes without a lease."""
        with draft_in_c(as_draft(made)) as draft:
            return Published(library().oncecache_publish(self._handle, key._handle, draft))

    def publish_or_log(self, lease: Lease, made: Draft | Buffer) -> None:
        """Like Lease.publish(), but logs an error instead of raising it."""
        try:
            lease.publish(made)
        except Error as error:
            # The library logs a publish that fails, but not a draft that it has refused.
            if not lease.ended:
                lease.fail(str(error))
                if is_first_time("refused draft"):
                    self._log(f"cannot publish: {error}")

    def reject(self, key: Key, entry: Entry, message: str) -> bool:
        """Reports that a hit would not load. False if the key already has a different entry."""
        if entry.id is None:
            raise InvalidError("only a hit can be rejected")
        status = library().oncecache_reject(
            self._handle, key._handle, checked_id(entry.id), encode_message(message)
        )
        return bool(status == Status.OK)

    def should_verify(self, key: Key) -> bool:
        """Under `oncecache run --verify`, whether a hit of this key is in the job's sample."""
        return bool(library().oncecache_should_verify(self._handle, key._handle))

    def compare(self, key: Key, entry: Entry, cached: Buffer, fresh: Buffer) -> bool:
        """Counts a verified hit, and returns whether the two versions are equal.

        If they differ, the entry is rejected and both are kept for `oncecache explain`.
        """
        if entry.id is None:
            raise InvalidError("only a hit can be verified")
        versions = *data_and_size(cached), *data_and_size(fresh)
        status = library().oncecache_compare(
            self._handle, key._handle, checked_id(entry.id), *versions
        )
        return bool(status == Status.OK)

    def count_unverified(self, reason: str) -> None:
        """Counts a hit in the sample that cannot be compared."""
        library().oncecache_count_unverified(self._handle, encode(reason))

    def note_loaded(self, key: Key) -> None:
        """Ends the hit's span in `oncecache run --trace`. In any other job it does nothing."""
        library().oncecache_note_loaded(self._handle, key._handle)

    def note_time(
        self, overhead_ns: int, cpu_ns: int, hit: Entry | None = None, load_ns: int = 0
    ) -> None:
        """Reports what the cache has just cost for one program, and the hit that was used.

        `load_ns` is how long the hit took to load, until now. `cpu_ns` is for that and the rest.
        """
        cost = (hit.cost_ns, hit.cost_cpu_ns) if hit else (0, 0)
        library().oncecache_note_time(self._handle, overhead_ns, load_ns, cpu_ns, *cost)

    def note_uncached(self, name: str, reason: str, compile_ns: int, detail: str = "") -> bool:
        """Names a compile that count_uncached() has counted. True if it was slow, and so logged."""
        texts = encode_message(name), encode(reason), encode_message(detail)
        status = library().oncecache_note_uncached(self._handle, *texts, compile_ns)
        return bool(status == Status.OK)

    def is_traced(self) -> bool:
        """Whether the job runs under `oncecache run --trace`."""
        return bool(library().oncecache_client_is_traced(self._handle))

    def note_activity(self, verb: str, name: str, duration_ns: int) -> None:
        """Adds a span that ends now to `oncecache run --trace`. In other jobs it does nothing."""
        texts = encode(verb), encode_message(name)
        library().oncecache_note_activity(self._handle, *texts, duration_ns)

    def file_digest(self, path: str | os.PathLike[str]) -> bytes:
        """The SHA-256 of a regular file. For a large one, only one worker per host reads it."""
        digest = ctypes.create_string_buffer(KEY_SIZE)
        # Without O_NONBLOCK, opening a FIFO would hang before the library could refuse it.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            library().oncecache_file_digest(self._handle, descriptor, encode(path), digest)
        finally:
            os.close(descriptor)
        return digest.raw

    def scope(self) -> str:
        """A string that is equal for two clients only if they share their entries and leases."""
        scope = ctypes.create_string_buffer(SCOPE_SIZE)
        library().oncecache_client_scope(self._handle, scope)
        return decode(scope.value)

    def count_uncached(self, reason: str) -> None:
        """Counts a compile that bypassed the cache."""
        library().oncecache_count_uncached(self._handle, encode(reason))

    def count_peer_load(self, compile_ns: int) -> None:
        """Counts an executable that this rank loaded from another, and not from the daemon."""
        library().oncecache_count_peer_load(self._handle, compile_ns)

    def count_joint_compile(self) -> None:
        """Counts a compile that this rank ran with the others, without a lease or a pass."""
        library().oncecache_count_joint_compile(self._handle)

    def _request(self, key: Key, wait: float | None) -> "contextlib.closing[Handle]":
        c = library()
        request = Handle(c.oncecache_request_free)
        c.oncecache_request_new(self._handle, key._handle, milliseconds(wait), request.out)
        return contextlib.closing(request)

    def _wait(self, request: Handle) -> Entry | Lease:
        c = library()
        entry, lease = Handle(c.oncecache_entry_free), Handle(c.oncecache_lease_free)
        try:
            status = Status.PENDING
            while status == Status.PENDING:
                status = c.oncecache_request_wait(request, _SLICE_MS, entry.out, lease.out)
            return entry_from_c(entry) if entry else Lease(lease, self._log_callback)
        except BaseException:
            # A notebook keeps the last traceback for ever, and the lease with it.
            lease.close()
            raise
