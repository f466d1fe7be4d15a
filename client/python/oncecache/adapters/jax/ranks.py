"""Programs that span the processes of a jax.distributed job.

On GPU their ranks share out the autotuning, and so wait for each other inside the compile. One rank
that hits, or waits for a lease, would hang the others. With that sharing off they must all run the
same executable instead, which they do only if they all use one daemon or fleet. And where
ranks must be kept in lockstep, on any platform, they must all have the adapter.

Ranks do not compile the same programs in the same order, so they cannot confer on each. There is
one roll call, and it adds no wait of its own: each rank answers before it creates its backend, and
creating a backend waits for all ranks. Whoever has a backend therefore reads the same answers.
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
    """Any answer says that this rank has the adapter."""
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
    """The program as it may go through the cache. Raises Uncacheable if it may not."""
    if not program.spans_processes:
        return program
    if setting("jax_share_binary_between_hosts"):
        # Ranks that go JAX's way would wait for the first rank's binary.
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
    """Ranks that differ here have different keys, and would compile apart even on one daemon."""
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
