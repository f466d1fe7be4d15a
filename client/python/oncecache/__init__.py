"""Compile once per host, load everywhere.

This package is a binding over liboncecache, and needs only the standard library. Build a Key and
call Client.get_or_compile(), or call install() to let JAX, Triton and torch use the cache.
"""

from ._library import (
    DeniedError,
    Error,
    InvalidError,
    LimitError,
    UnavailableError,
    library_version,
)
from .adapters import install
from .client import Client
from .entry import Draft, Entry
from .key import Dump, Key
from .lease import Lease, Published
from .units import FatBinary, Unit

__all__ = [
    "Client",
    "DeniedError",
    "Draft",
    "Dump",
    "Entry",
    "Error",
    "FatBinary",
    "InvalidError",
    "Key",
    "Lease",
    "LimitError",
    "Published",
    "UnavailableError",
    "Unit",
    "install",
    "library_version",
]
