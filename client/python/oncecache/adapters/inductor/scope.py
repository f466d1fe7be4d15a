"""What the cache is doing for the call of torch's that is under way, in this thread.

Outside such a call the adapter leaves torch's caches as they are, for the programs that read and
fill its folder themselves.
"""

import contextlib
import contextvars
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...key import Key
from ...lease import Lease
from .variants import Variants


@dataclasses.dataclass
class Scope:
    # Inductor is about to compile a graph unless it hits. Otherwise AOTAutograd only asks for one.
    compiles: bool = False
    # What torch gets in place of the contents of its folder. None leaves it the folder.
    offered: Variants | None = None
    # Where a result goes, if anywhere.
    key: Key | None = None
    lease: Lease | None = None
    # The compile that this one is a part of.
    outer: "Scope | None" = dataclasses.field(default_factory=lambda: graph.get())
    began_ns: int = dataclasses.field(default_factory=time.monotonic_ns)
    # Ends the lease, and all else that lasts as long as the compile.
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    def candidates(self) -> Iterator[tuple[Any, bytes, bool]]:
        """As GuardedCache.iterate_over_candidates gives them. False is for "remote"."""
        for loaded, content in self.offered.loaded if self.offered else ():
            yield loaded, content, False


graph: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("graph", default=None)
autograd: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("autograd", default=None)

# The keys, of either kind, that the program itself put in torch's folder.
preloaded: set[str] = set()


def record_preloaded(original: Callable[[Any], Any], self: Any) -> Any:
    """Surrounds what torch.compiler.load_cache_artifacts() does with each artifact."""
    preloaded.add(self.key)
    return original(self)


@contextlib.contextmanager
def entered(variable: contextvars.ContextVar[Scope | None], scope: Scope | None) -> Iterator[None]:
    token = variable.set(scope)
    try:
        with scope.cleanup if scope else contextlib.nullcontext():
            yield
    finally:
        variable.reset(token)
