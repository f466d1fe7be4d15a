"""The adapter's state for the compile or lookup that torch is running in this thread.

Without a current Scope, the patches leave torch's caches alone, so that programs that read and fill
its folder themselves keep working.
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
    # True if Inductor compiles the graph on a miss. False if AOTAutograd is only looking it up.
    compiles: bool = False
    # What torch is offered in place of its folder's contents. With None, it reads the folder.
    offered: Variants | None = None
    # The key under which to publish the result, or None for no publish.
    key: Key | None = None
    lease: Lease | None = None
    # The enclosing compile, if this one is nested.
    outer: "Scope | None" = dataclasses.field(default_factory=lambda: graph.get())
    began_ns: int = dataclasses.field(default_factory=time.monotonic_ns)
    # Ends the lease, and all else that lasts as long as the compile.
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    def candidates(self) -> Iterator[tuple[Any, bytes, bool]]:
        """Yields what GuardedCache.iterate_over_candidates does. False marks a hit as remote."""
        for loaded, content in self.offered.loaded if self.offered else ():
            yield loaded, content, False


graph: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("graph", default=None)
autograd: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("autograd", default=None)

# Torch's keys of the graphs and AOTAutograd results that the program itself put in the folder.
preloaded: set[str] = set()


def record_preloaded(original: Callable[[Any], Any], self: Any) -> Any:
    """Wraps the call with which torch.compiler.load_cache_artifacts() installs each artifact."""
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
