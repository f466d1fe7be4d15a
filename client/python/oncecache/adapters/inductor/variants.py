"""The results that share one of torch's keys, each valid for the sizes that its guards allow.

They are stored as one entry. After a guard miss, the entry is replaced by one that has the new
result and the earlier ones. Otherwise a job that needs two would compile both on every run.
"""

import dataclasses
import pickle
from typing import Any

from ...entry import EXECUTABLE, Draft, Entry

_VARIANTS_MAX = 8


@dataclasses.dataclass(frozen=True)
class Variants:
    entry: Entry | None = None
    # Each result, and its pickle. The newest is first.
    loaded: tuple[tuple[Any, bytes], ...] = ()

    @classmethod
    def load(cls, entry: Entry) -> "Variants":
        """Raises if one of them will not load."""
        names = [EXECUTABLE, *sorted(entry.parts.keys() - {EXECUTABLE})]
        contents = [entry.parts[name].tobytes() for name in names]
        loaded = tuple((pickle.loads(content), content) for content in contents)
        if not all(hasattr(result, "guards_expr") for result, _ in loaded):
            raise TypeError("it is not what torch stores")
        return cls(entry, loaded)

    def draft_with(self, content: bytes) -> Draft:
        kept = [earlier for _, earlier in self.loaded[: _VARIANTS_MAX - 1]]
        parts = {f"earlier/{age}": earlier for age, earlier in enumerate(kept, 1)}
        return Draft(content, parts, replaces=self.entry.id if self.entry else None)
