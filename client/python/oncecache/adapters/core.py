"""The steps that all adapters share.

An adapter describes one compile as a Compilation, and calls serve(). That fetches the key and loads
a hit; liboncecache rejects and retries one that will not load. With a lease or a pass, it compiles,
serializes and publishes. Under `oncecache run --verify`, a hit in the sample is also compiled.

Only the framework's own compile errors reach the caller. If the cache is unavailable, or no hit
will load, the framework compiles as it would without the cache. If the result cannot be serialized,
the lease is failed and the caller still gets its executable.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar, runtime_checkable

from .._library import DeniedError, Error
from .._messages import describe, say_once
from ..client import Client
from ..entry import Draft, Entry
from ..key import Key
from ..lease import Lease
from . import timing, under_run

Executable = TypeVar("Executable")


class Uncacheable(Exception):
    """This compile cannot be cached. `reason` is counted, and `advice` is printed once for it."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(advice or reason)
        self.reason, self.advice = reason, advice


# The name under which version 0.1 documented it.
StepAside = Uncacheable


class Compilation(Protocol[Executable]):
    @property
    def framework(self) -> str:
        """The prefix of the reasons that are counted, such as "jax"."""

    @property
    def key(self) -> Key: ...

    def load(self, entry: Entry) -> Executable:
        """Writes no dumps. Raises if the entry will not load."""

    def compile(self, lease: Lease) -> Executable:
        """Runs the compiler, bypassing any other cache, and dumps only where the lease says."""

    def draft(self, executable: Executable) -> Draft:
        """Serializes what compile() made."""

    def bypass(self) -> Executable:
        """Does what the framework does without the cache."""


@runtime_checkable
class Verifiable(Protocol[Executable]):
    """A Compilation that supports `oncecache run --verify`."""

    def verify(self, entry: Entry, loaded: Executable) -> Executable:
        """Compiles without dumps, calls compare(), and returns the fresh executable.

        If the hit cannot be compared, it calls count_unverified() instead, and may return `loaded`.
        """


def client() -> Client:
    return timing.client()


def count_uncached(uncacheable: Uncacheable) -> None:
    """Counts a compile that bypasses the cache, and prints the advice the first time."""
    timing.note_not_cached(uncacheable.reason, uncacheable.advice)
    with contextlib.suppress(Error):
        client().count_uncached(uncacheable.reason)


def serve(compilation: Compilation[Executable]) -> Executable:
    def load(entry: Entry) -> tuple[Entry, Executable]:
        with timing.loading():
            return entry, compilation.load(entry)

    with _step_of(compilation), timing.overhead():
        found = fetch_or_lease(compilation.framework, compilation.key, load)
        if found is None:
            with timing.compiling():
                return compilation.bypass()
        if not isinstance(found, Lease):
            timing.note_hit(found[0])
            return _verify_if_sampled(compilation, *found)
        with found:
            return _compile_and_publish(compilation, found)


def _step_of(compilation: Compilation[Executable]) -> contextlib.AbstractContextManager[object]:
    """An adapter may have opened the step already, so that it includes the making of the key."""
    opened = timing.current()
    if opened and opened.framework == compilation.framework:
        return contextlib.nullcontext()
    return timing.step(compilation.framework, lambda: compilation.key.name or "")


def fetch_or_lease(
    framework: str, key: Key, load: Callable[[Entry], Executable], wait: float | None = None
) -> Executable | Lease | None:
    """The first half of serve(), for an adapter that wraps the compile and cannot call it.

    Returns what `load` made of a hit, or a lease that the caller must end, or None if the framework
    should go on without the cache. `load` raises Uncacheable for a problem that is not the entry's
    fault.
    """
    try:
        found = client().fetch_and_load(
            key, load, front_end=framework, wait=wait, propagate=(Uncacheable,)
        )
    except Uncacheable as uncacheable:
        count_uncached(uncacheable)
        return None
    except Error as error:
        say_once("fetch", f"compiling without the cache: {error}")
        return None
    if not isinstance(found, Lease):
        point_to_dumps(key)
    elif found.pass_reason in ("unavailable", "will_not_load"):
        found.give_up()
        return None
    return found


def abandon(lease: Lease, uncacheable: Uncacheable) -> None:
    """Ends a lease whose compile turns out to be uncacheable."""
    # Fail, and do not give up: each waiter in turn would get the lease and find the same.
    lease.fail(str(uncacheable))
    count_uncached(uncacheable)


def lookup(key: Key) -> Entry | None:
    """A lookup for which a problem with the cache is a miss."""
    with contextlib.suppress(Error):
        return client().lookup(key)
    return None


def publish(key: Key, draft: Draft) -> None:
    """Publishes without a lease. An error is printed the first time, and is not raised."""
    try:
        client().publish(key, draft)
    except DeniedError:
        pass  # The namespace is one that this user may only read.
    except Error as error:
        say_once("publish", f"could not publish {key.name}: {error}")


def draft_of(compilation: Compilation[Executable], executable: Executable) -> Draft:
    """Raises Uncacheable if the executable cannot be serialized."""
    try:
        return compilation.draft(executable)
    except Exception as error:
        advice = f"{compilation.key.name} cannot be serialized: {describe(error)}"
        raise Uncacheable(f"{compilation.framework}.cannot_serialize", advice) from error


def _compile_and_publish(compilation: Compilation[Executable], lease: Lease) -> Executable:
    start = time.monotonic_ns()
    with timing.compiling():
        executable = compilation.compile(lease)
    compile_ns = time.monotonic_ns() - start
    try:
        draft = draft_of(compilation, executable)
    except Uncacheable as uncacheable:
        abandon(lease, uncacheable)
    else:
        client().publish_or_log(lease, dataclasses.replace(draft, compile_ns=compile_ns))
    return executable


def reject(key: Key, entry: Entry, error: Exception) -> None:
    """Rejects the result of a lookup. Client.fetch_and_load() does this for a fetch."""
    say_once("reject", f"the cached {key.name} would not load: {describe(error)}")
    with contextlib.suppress(Error):
        client().reject(key, entry, describe(error))


def should_verify(key: Key) -> bool:
    """Under `oncecache run --verify`, whether a hit of this key is in the job's sample.

    The workers of one `run` agree on this, but ranks that were started by different ones do not.
    """
    with contextlib.suppress(Error):
        return client().should_verify(key)
    return False


def compare(key: Key, entry: Entry, cached: bytes, fresh: bytes) -> bool:
    """Counts a verified hit. If the versions differ, rejects the entry and keeps both."""
    with contextlib.suppress(Error):
        return client().compare(key, entry, cached, fresh)
    return cached == fresh


def count_unverified(reason: str) -> None:
    """Counts a hit in the sample that cannot be compared."""
    with contextlib.suppress(Error):
        client().count_unverified(reason)


@contextlib.contextmanager
def failure_as_difference(key: Key, entry: Entry, cached: bytes) -> Iterator[None]:
    """Wraps a verifying compile. A program that does not compile should have had no hit.

    The error still reaches the caller, as it would without the cache.
    """
    try:
        yield
    except Exception as error:
        failure = f"The compile failed: {type(error).__name__}: {error}\n"
        compare(key, entry, cached, failure.encode(errors="replace"))
        raise


def _verify_if_sampled(
    compilation: Compilation[Executable], entry: Entry, loaded: Executable
) -> Executable:
    if not should_verify(compilation.key):
        return loaded
    if isinstance(compilation, Verifiable):
        with timing.compiling():
            fresh: Executable = compilation.verify(entry, loaded)
        return fresh
    count_unverified(f"{compilation.framework}.unsupported")
    return loaded


def point_to_dumps(key: Key) -> None:
    # `oncecache run` says this itself, once for the whole job.
    if key.dumps and not under_run():
        say_once(
            "dumps of a hit",
            f"programs that are loaded write no dumps; for those of {key.name}, "
            f"run `oncecache dump {key.hex} DIR`",
        )
