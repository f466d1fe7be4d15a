"""A key that leaves out the rank or the host, and the narrower keys that have them.

Only the compile shows whether its result depends on either. If it does, the result is stored under
the narrower key, and the wider key gets a marker: a small entry that says which to add.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from ...key import Dump, Key

RANK, HOST = "rank", "host"
# client/cli/selection.c knows these texts too, to leave markers out of `oncecache ls`.
MARKERS = {each: f"This graph depends on the {each}.\n".encode() for each in (RANK, HOST)}


@dataclasses.dataclass(frozen=True)
class Keys:
    fields: Mapping[str, str]
    # For RANK and HOST, if `fields` leaves them out: the fields that would add them.
    omitted: Mapping[str, Mapping[str, str]]
    name: str
    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    dumps: Mapping[str, Dump] = dataclasses.field(default_factory=dict)
    offers_ir: bool = False
    # What torch has hashed for a graph, for its summary.
    debug_lines: Sequence[str] = ()

    def widest(self) -> Key:
        return Key(
            self.fields,
            name=self.name,
            descriptions=self.descriptions,
            dumps=self.dumps,
            offers_ir=self.offers_ir,
        )

    def narrowed(self, dependency: str) -> "Keys":
        omitted = dict(self.omitted)
        fields = {**self.fields, **omitted.pop(dependency)}
        return dataclasses.replace(self, fields=fields, omitted=omitted)

    def __iter__(self) -> Iterator[Key]:
        yield self.widest()
        for dependency in self.omitted:
            yield from self.narrowed(dependency)
