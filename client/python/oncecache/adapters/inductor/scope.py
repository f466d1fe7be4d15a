"""The adapter's state for the compile or lookup that torch is running in this thread.

Without a current Scope, the patches leave torch's caches alone, so that programs that read and fill
its folder themselves keep working.
"""

import contextlib
import contextvars
import dataclasses
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ...entry import Draft
from ...key import Key
from ...lease import Lease
from .. import core, timing
from .narrowing import MARKERS, Keys
from .variants import Variants


@dataclasses.dataclass
class Scope:
    """One stage of one graph: AOTAutograd's result, or Inductor's."""

    # False if torch is only looking the graph up, for a result of AOTAutograd's.
    compiles: bool = True
    # What torch is offered in place of its folder's contents. With None, it reads the folder.
    offered: Variants | None = dataclasses.field(default_factory=Variants)
    # Whether our fields of the graph have been computed.
    is_described: bool = False
    # The key under which to store the result, or None if it must not be stored.
    key: Key | None = None
    lease: Lease | None = None
    # `key`, and those that take its place if the result depends on the rank or the host.
    keys: Keys | None = None
    # For `oncecache explain`. It is made after a miss.
    summary: str = ""
    # Whether the compiled graph is known to have no code for the host.
    has_only_gpu_code: bool = False
    # If the key keeps IRs: the texts of each, in the order of the stages (dumps.py).
    irs: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # While the compile is watched: stops caching if it has run a collective.
    check_collectives: Callable[[], None] | None = None
    # Under `run --verify`: the hit that the result is compared with.
    hit_to_verify: Any = None
    equals_hit: bool = False
    # The enclosing compile, if this one is nested.
    outer: "Scope | None" = dataclasses.field(default_factory=lambda: innermost.get())
    # Measures this stage. AOTAutograd's has ended by the time that a backward pass stores a result.
    step: timing.Step | None = dataclasses.field(default_factory=timing.current)
    began_ns: int = dataclasses.field(default_factory=time.monotonic_ns)
    # Ends the lease, and all else that lasts as long as the compile.
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    # The thread that watches for collectives also ends the lease.
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)

    def candidates(self) -> Iterator[tuple[Any, bytes, bool]]:
        """Yields what GuardedCache.iterate_over_candidates does. False marks a hit as remote."""
        if self.offered and self.hit_to_verify is None:
            for loaded, content in self.offered.loaded:
                yield loaded, content, not self.offered.is_shared

    def take_key(self) -> Key | None:
        """The key for the finished result, if it may be stored. A second call returns None."""
        if self.check_collectives:
            self.check_collectives()
        key, self.key = self.key, None
        return key

    def publish(self, key: Key, draft: Draft) -> None:
        draft = dataclasses.replace(draft, summary=self.summary)
        with timing.overhead():
            if self.lease and not self.lease.ended:
                core.client().publish_or_log(self.lease, draft)
            elif self.offered and self.offered.is_shared:
                core.publish(key, draft)

    def publish_marker(self, key: Key, dependency: str) -> None:
        replaced = self.offered and self.offered.entry
        replaces = replaced.id if replaced else None
        self.publish(key, Draft(MARKERS[dependency], compile_ns=0, replaces=replaces))

    def stop_caching(self, uncacheable: core.Uncacheable) -> None:
        with self.lock:
            if self.key is None:
                return
            self.key = None
            if self.lease and not self.lease.ended:
                core.abandon(self.lease, uncacheable)
            else:
                core.count_uncached(uncacheable)


@dataclasses.dataclass
class AutogradScope(Scope):
    # The functions that the caller of compile_fx has passed. They are dropped after the lookup.
    callbacks: tuple[Any, ...] = ()
    # During the lookup: finds what to offer for torch's key, which is then kept in `own_key`.
    look_up: Callable[[str], Iterable[Any]] | None = None
    own_key: str | None = None
    # Whether torch wants the result in the form of an artifact (artifacts.py).
    has_graphs_inside: bool = False
    # Those that there were before the tracing.
    guards_on_floats: set[str] = dataclasses.field(default_factory=set)
    # The debug lines of the forward and the backward graph, as each is compiled or loaded.
    graphs: list[list[str]] = dataclasses.field(default_factory=list)


innermost: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("innermost", default=None)
graph: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("graph", default=None)
autograd: contextvars.ContextVar[AutogradScope | None]
autograd = contextvars.ContextVar("autograd", default=None)

# AOTAutograd writes its result after the first backward pass, perhaps in another thread. It then
# restores the TracingContext, by which the scope is found again.
_by_context: weakref.WeakKeyDictionary[Any, AutogradScope] = weakref.WeakKeyDictionary()

# Torch's keys of the graphs and AOTAutograd results that the program itself put in the folder.
preloaded: set[str] = set()

AnyScope = TypeVar("AnyScope", bound=Scope)


def record_preloaded(original: Callable[[Any], Any], self: Any) -> Any:
    """Wraps the call with which torch.compiler.load_cache_artifacts() installs each artifact."""
    preloaded.add(self.key)
    return original(self)


def await_result(current: AutogradScope) -> None:
    if context := _tracing_context():
        if earlier := _by_context.get(context):
            # One frame is compiled in pieces, and it is unknown which of them torch will write.
            earlier.key = current.key = None
        _by_context[context] = current


def awaiting_result() -> AutogradScope | None:
    context = _tracing_context()
    return _by_context.get(context) if context else None


@contextlib.contextmanager
def entered(
    variable: contextvars.ContextVar[AnyScope | None], scope: AnyScope | None
) -> Iterator[None]:
    token, innermost_token = variable.set(scope), innermost.set(scope or innermost.get())
    try:
        with scope.cleanup if scope else contextlib.nullcontext():
            yield
    finally:
        innermost.reset(innermost_token)
        variable.reset(token)


def _tracing_context() -> Any:
    return sys.modules["torch._guards"].TracingContext.try_get()
