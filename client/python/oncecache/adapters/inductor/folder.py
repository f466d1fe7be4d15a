"""Torch's own cache folder, which serves in place of a daemon that is unavailable.

Torch files a result under its own key, which may stand for several of ours. So each result that is
valid for one of our keys gets an empty file under that key, and no other result is offered.
"""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

from ..._messages import is_first_in_job
from ...key import Key
from .variants import Variants

_IMPORTED_AT = time.time()


def record(key: Key, content: bytes) -> None:
    with contextlib.suppress(OSError):
        marker = _marker(key, content)
        marker.parent.mkdir(parents=True, exist_ok=True)
        if not marker.exists():
            marker.touch()


def is_kept_from_before(key: Key, content: bytes) -> bool:
    """Whether an earlier job left this result here. Call it before keep().

    Only one worker of a job gets True, since they all share the C++ that is built in the folder.
    """
    is_there = False
    with contextlib.suppress(OSError):
        is_there = _marker(key, content).stat().st_mtime < _IMPORTED_AT
    return is_there and is_first_in_job(f"kept {key.hex}")


def keep(cache: Any, own_key: str, key: Key, content: bytes) -> None:
    """Writes a hit to the folder, for runs without the cache and programs that read it."""
    with contextlib.suppress(Exception):
        if not os.path.exists(os.path.join(cache._get_tmp_dir_for_key(own_key), _name(content))):
            cache._write_to_local_cache.__wrapped__(own_key, content)
        record(key, content)


def variants(cache: Any, own_key: str, *keys: Key) -> Variants:
    """`cache` is torch's class for the stage."""
    loaded = tuple(
        (result, content)
        for result, content, _ in cache.iterate_over_candidates.__wrapped__(True, None, own_key)
        if any(_marker(key, content).exists() for key in keys)
    )
    return Variants(loaded=loaded, is_shared=False)


def _marker(key: Key, content: bytes) -> Path:
    folder = sys.modules["torch._inductor.runtime.cache_dir_utils"].cache_dir()
    return Path(folder, "oncecache", key.hex, _name(content))


def _name(content: bytes) -> str:
    return str(sys.modules["torch._inductor.codecache"].sha256_hash(content))
