"""Decides whether a program that spans the processes of a jax.distributed job may be cached.

On GPU, the ranks split the autotuning between them, and so wait for each other inside the compile.
A rank that hit, or waited for a lease, would hang the others. With that splitting turned off, they
must all run the same executable, which they do only if they all use one daemon or fleet. And on any
platform, a program in lockstep (see lockstep.py) needs the adapter on every rank.

Ranks do not compile the same programs in the same order, so they cannot agree on each program.
Instead, each rank writes one announcement to the coordinator's key-value store before it creates
its backend. Creating a backend waits for all ranks, so every rank that has one reads the same
announcements, with no extra wait. If they differ or one is missing, all ranks bypass the cache.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
from typing import Any

from ..._library import Error
from .. import core
from . import builds, dumps, flags, lockstep
from .internals import distributed, setting
from .program import GPU_PLATFORMS, Program

COLLECTIVE_PLATFORMS = set(GPU_PLATFORMS)

_ANNOUNCEMENTS = "oncecache/roll_call/"
_NOT_SHARING = "not sharing"
_KEY_VARIABLES = ("ONCECACHE_KEEP_IR", "ONCECACHE_RECOMPILE")


def announce_rank() -> None:
    """Tells the other ranks that this one has the adapter, and which cache and settings it uses."""
    state = distributed.global_state
    if state.client is not None:
        announcement = _NOT_SHARING
        if _sharing_is_asked_for():
            with contextlib.suppress(Error):
                announcement = f"{core.client().scope()} {_settings_digest()}"
        state.client.key_value_set(
            f"{_ANNOUNCEMENTS}{state.process_id}", announcement, allow_overwrite=True
        )


def prepare(program: Program) -> Program:
    """Returns the program, adjusted for caching across ranks, or raises Uncacheable."""
    if not program.spans_processes:
        return program
    if setting("jax_share_binary_between_hosts"):
        # Ranks that bypass the cache would wait for ever for the first rank's binary.
        raise core.Uncacheable("jax.share_binary")
    if program.backend.platform in COLLECTIVE_PLATFORMS:
        _check_all_share()
        program = program.with_override("xla_gpu_shard_autotuning", False)
    if lockstep.NEEDED:
        _check_all_ranks("have the cache's adapter", _announcements())
        program = dataclasses.replace(program, in_lockstep=True)
    return program


def _check_all_share() -> None:
    if not _sharing_is_asked_for():
        raise _uncacheable(
            "jax.collective_compile",
            "on one daemon or fleet, `oncecache run --share-across-ranks` compiles them once",
        )
    sharing = [announcement for announcement in _announcements() if announcement != _NOT_SHARING]
    _check_all_ranks("have a daemon and --share-across-ranks", sharing)
    if len({announcement.rpartition(" ")[0] for announcement in sharing}) > 1:
        raise _uncacheable("jax.ranks_differ", "the ranks do not all use the same daemon or fleet")
    if len(set(sharing)) > 1:
        raise _uncacheable(
            "jax.ranks_differ", "the ranks differ in their flags, dumps or JAX build"
        )


def _check_all_ranks(what: str, announcements: list[str]) -> None:
    ranks = distributed.global_state.num_processes
    if len(announcements) != ranks:
        raise _uncacheable("jax.ranks_differ", f"only {len(announcements)} of {ranks} ranks {what}")


def _uncacheable(reason: str, why: str) -> core.Uncacheable:
    return core.Uncacheable(
        reason, f"programs that span processes compile without the cache: {why}"
    )


def _announcements() -> list[str]:
    coordinator = distributed.global_state.client
    return [] if coordinator is None else _read_announcements(coordinator)


@functools.cache
def _read_announcements(coordinator: Any) -> list[str]:
    return [announcement for _, announcement in coordinator.key_value_dir_get(_ANNOUNCEMENTS)]


def _sharing_is_asked_for() -> bool:
    return os.environ.get("ONCECACHE_SHARE_ACROSS_RANKS") == "1"


def _settings_digest() -> str:
    """Ranks that differ in these have different keys, and so would each compile."""
    xla_flags = flags.from_environment()
    settings = [
        builds.describe_compiler(on_cpu=True),
        flags.describe(xla_flags),
        flags.describe_variables(),
        any(name == "xla_dump_to" and value for name, value in xla_flags),
        bool(dumps.jax_ir_folder()),
        [os.environ.get(name) for name in _KEY_VARIABLES],
    ]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()
