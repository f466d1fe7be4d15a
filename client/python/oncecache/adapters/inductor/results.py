"""Finds and stores the result of either stage, under the widest key for which it is valid."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ...entry import Draft
from ...key import Key
from .. import core, timing
from . import dumps, folder
from .narrowing import HOST, Keys
from .scope import Scope
from .variants import Variants


def find(
    current: Scope, keys: Keys, fetch: Callable[[Key], Variants | None], cache: Any, own_key: str
) -> None:
    """Sets what is offered, and the key for a new result. `cache` is torch's for the stage."""
    key = keys.widest()
    found = fetch(key) or folder.variants(cache, own_key, *keys)
    if found.depends_on is None:
        current.key, current.keys, current.offered = key, keys, found
    elif found.depends_on in keys.omitted:
        find(current, keys.narrowed(found.depends_on), fetch, cache, own_key)


def store(
    current: Scope, key: Key, content: bytes, *, suits_any_host: bool, compile_ns: int = 0
) -> None:
    """`key` is the one that was taken from `current`.

    Without `compile_ns`, it is the time of the stage without the stages inside it.
    """
    assert current.keys and current.offered
    own = current.step.own() if current.step else timing.Spent()
    # A GPU's kernels are compiled by a pool of processes, whose CPU time is not known here.
    cpu_ns = max(own.cpu_ns, compile_ns) if suits_any_host else own.cpu_ns
    times = functools.partial(
        dataclasses.replace, compile_ns=compile_ns or own.ns, compile_cpu_ns=cpu_ns
    )
    if suits_any_host or HOST not in current.keys.omitted:
        folder.record(key, content)
        draft = times(current.offered.draft_with(content))
        has_lease = bool(current.lease and not current.lease.ended)
        current.publish(*dumps.attach_all(current, current.keys, draft, has_lease=has_lease))
        return
    narrower = current.keys.narrowed(HOST)
    folder.record(narrower.widest(), content)
    # The result comes first, so that those who wait for the marker find it.
    if current.offered.is_shared:
        draft = times(Draft(content, summary=current.summary))
        core.publish(*dumps.attach_all(current, narrower, draft, has_lease=False))
    current.publish_marker(key, HOST)
