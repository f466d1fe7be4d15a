"""Keys: what is compiled, by what, and for what. The library does the hashing."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ._library import (
    Buffer,
    Handle,
    InvalidError,
    data_and_size,
    decode,
    encode,
    encode_message,
    library,
)
from .units import FatBinary

# Text is hashed as UTF-8, a path as the file's contents, and pieces as their concatenation.
Field = str | Buffer | os.PathLike[str] | Iterator[Buffer] | FatBinary


@dataclass(frozen=True)
class Dump:
    """One kind of dump. `what` (the dump flags, say) is hashed, and `folder` is not."""

    what: str
    folder: str | os.PathLike[str]


class Key:
    """A finished key. `fields` needs "unit", "compiler" and "target".

    `name`, and the short text that `descriptions` gives for a field, are not hashed: they are what
    `oncecache explain` shows. A text field's default description is its own text.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        *,
        name: str = "",
        descriptions: Mapping[str, str] | None = None,
        dumps: Mapping[str, Dump] | None = None,
        offers_ir: bool = False,
    ) -> None:
        c = library()
        self._start(name, dumps or {})
        c.oncecache_key_new(encode_message(name) or None, self._handle.out)
        for field, value in fields.items():
            self._add(encode(field), value)
        for field, text in (descriptions or {}).items():
            c.oncecache_key_describe(self._handle, encode(field), encode_message(text))
        for label, dump in self.dumps.items():
            c.oncecache_key_add_dump(
                self._handle, encode(label), encode(dump.what), encode(dump.folder)
            )
        if offers_ir:
            c.oncecache_key_offer_ir(self._handle, None, None)
        c.oncecache_key_finish(self._handle)

    @classmethod
    def from_hex(cls, digits: str, *, name: str = "") -> "Key":
        """A key from a SHA-256 digest that was made elsewhere."""
        key = cls.__new__(cls)
        key._start(name, {})
        library().oncecache_key_from_hex(
            encode_message(name) or None, encode(digits), key._handle.out
        )
        return key

    @property
    def hex(self) -> str:
        return decode(library().oncecache_key_hex(self._handle))

    @property
    def keeps_ir(self) -> bool:
        """Whether the caller should produce its IRs, and add them to the draft's attachments."""
        return bool(library().oncecache_key_keeps_ir(self._handle))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self.hex == other.hex

    def __hash__(self) -> int:
        return hash(self.hex)

    def __repr__(self) -> str:
        return f"Key.from_hex({self.hex!r}, name={self.name!r})"

    def _start(self, name: str, dumps: Mapping[str, Dump]) -> None:
        self.name = name
        self.dumps: Mapping[str, Dump] = dict(dumps)
        self._handle = Handle(library().oncecache_key_free)

    def _add(self, field: bytes, value: Field) -> None:
        c = library()
        if isinstance(value, str):
            self._add_text(field, value.encode(errors="surrogateescape"))
        elif isinstance(value, os.PathLike):
            c.oncecache_key_add_file(self._handle, field, encode(value))
        elif isinstance(value, bytes | bytearray | memoryview):
            c.oncecache_key_add(self._handle, field, *data_and_size(value))
        elif isinstance(value, FatBinary):
            c.oncecache_key_add_fatbin(self._handle, field, value._handle)
        elif isinstance(value, Iterator):
            # Without this, an iterator that turns out to be empty would add no field.
            c.oncecache_key_append(self._handle, field, b"", 0)
            for piece in value:
                c.oncecache_key_append(self._handle, field, *data_and_size(piece))
        else:
            # Iterating would lose a dict's values, a list's boundaries and an array's shape.
            raise InvalidError(
                f"the field {decode(field)!r} is a {type(value).__name__}, "
                "not text, bytes, a path, a FatBinary or an iterator of bytes"
            )

    def _add_text(self, field: bytes, text: bytes) -> None:
        if b"\0" in text:
            self._add(field, text)
        else:
            library().oncecache_key_add_text(self._handle, field, text)
