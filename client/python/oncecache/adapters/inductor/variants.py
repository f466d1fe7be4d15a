"""The results that share one of our keys, each valid for the sizes that its guards allow.

They are stored as one entry. After a guard miss, the entry is replaced by one that has the new
result and the earlier ones. Otherwise a job that needs two would compile both on every run.
"""

import dataclasses
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from ..._library import Error
from ...entry import EXECUTABLE, Draft, Entry
from ...key import Key
from .. import core
from .narrowing import MARKERS

_VARIANTS_MAX = 8


@dataclasses.dataclass(frozen=True)
class Variants:
    entry: Entry | None = None
    # Each result, and its pickle. The newest is first.
    loaded: tuple[tuple[Any, bytes], ...] = ()
    # False if they are from torch's folder, and a new result is not to be published.
    is_shared: bool = True
    # If the entry is a marker: what the key must be narrowed by.
    depends_on: str | None = None

    @classmethod
    def load(cls, entry: Entry) -> "Variants":
        """Raises if one of them will not load."""
        names = [EXECUTABLE, *sorted(entry.parts.keys() - {EXECUTABLE})]
        contents = [entry.parts[name].tobytes() for name in names]
        for dependency, marker in MARKERS.items():
            if contents == [marker]:
                return cls(entry, depends_on=dependency)
        loaded = tuple((pickle.loads(content), content) for content in contents)
        if not all(hasattr(result, "guards_expr") for result, _ in loaded):
            raise TypeError("it is not what torch stores")
        return cls(entry, loaded)

    @classmethod
    def look_up(cls, key: Key) -> "Variants | None":
        """The key's variants, of which there are none after a miss. None if the lookup fails."""
        try:
            entry = core.client().lookup(key)
        except Error:
            return None
        try:
            return cls.load(entry) if entry else cls()
        except Exception as error:
            assert entry
            core.reject(key, entry, error)
            return cls(entry)

    def fitting(self, inputs: Sequence[Any]) -> Any:
        """The result that torch would choose for these inputs, or None. This adds no guard."""
        cache = sys.modules["torch._inductor.codecache"].FxGraphCache
        sizes = [size.node.hint for size in cache._filter_backed_symints(inputs)]
        for result, _ in self.loaded:
            guards = result.guards_expr
            if not guards or cache._get_shape_env().evaluate_guards_expression(guards, sizes):
                return result
        return None

    def content_of(self, result: Any) -> bytes:
        return next(content for loaded, content in self.loaded if loaded is result)

    def draft_with(self, content: bytes) -> Draft:
        kept = [earlier for _, earlier in self.loaded[: _VARIANTS_MAX - 1]]
        parts = {f"earlier/{age}": earlier for age, earlier in enumerate(kept, 1)}
        replaces = self.entry.id if self.entry else None
        return Draft(content, parts, replaces=replaces)
