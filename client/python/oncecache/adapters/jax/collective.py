"""The decision for a program that the ranks would compile together, as they do on GPU.

XLA divides the autotuning between the ranks, which wait for each other's results. So a rank may
skip that compile only if all do. And two compiles that autotune apart can order their collectives
differently, so a rank may not compile for itself either. The deciding rank chooses between:

- Load: it had a hit, or it has compiled alone under `run --share-across-ranks`.
- Together: all ranks compile as they do without the cache. This is also the answer to any trouble.
  The deciding rank dumps, and one rank for each daemon publishes.

See decisions.py for the steps, and slots.py for ranks whose programs are not quite the same.
"""

import collections
import contextlib
import dataclasses
import hashlib
import re
import secrets
from collections.abc import Callable
from typing import Any

from oncecache_hooks import switches

from ..._library import Error
from ..._messages import say_once
from ...entry import Draft, entry_from_draft
from ...key import Key
from ...lease import Lease
from .. import core, machine
from . import autotuning, gpus, ranks
from .compilation import JaxCompilation
from .decisions import ORIGIN, Decision, Loaded, SpanningProgram, Stored, fingerprint
from .program import Program
from .slots import Slot

# The fields of a key in which the hosts of one job may differ, and still run one executable.
_HOST_FIELDS = ("target", "cores", "jax.accelerator_config", "jax.backend_version")
_DRIVER_VERSION = re.compile(r"\bcuda_driver \d+")

# The bytes that this process has loaded, by identity, oldest first. If it compiles such a program
# again, the job's store has let them go, its daemon may have too, and no rank would join a compile.
_retained: collections.OrderedDict[str, bytes] = collections.OrderedDict()
RETAINED_MAX = 1 << 30


def compile_uncached(program: Program, plain: Callable[[Program], Any]) -> Any:
    """For a program that this rank does not cache, though another rank may."""
    slot = Slot(program)
    slot.register()
    if slot.settle(together=True):
        return plain(program)
    say_once("jax.ranks_differ", _compiled_apart(program))
    alone = _alone(program)
    known = autotuning.fetch(alone)
    with autotuning.reusing(alone, alone.compile_options, known, publish=False) as options:
        return plain(dataclasses.replace(alone, compile_options=options))


class CollectiveProgram(SpanningProgram):
    without_bytes = "together"

    def __init__(self, compilation: JaxCompilation, peers: ranks.Peers) -> None:
        name = _name_on_all_hosts(compilation)
        super().__init__(compilation, peers, name)
        self._program, self._key = compilation.program, compilation.key
        self._slot = Slot(self._program, name)

    def decide(self) -> Any:
        self._slot.register()
        found = core.fetch_or_lease(self.compilation.framework, self._key, self.load)
        lease, own = (found, None) if isinstance(found, Lease) else (None, found)
        with lease or contextlib.nullcontext():
            dumps, offered = self.compilation.dumps, None
            options = dumps.silent_options() if own else dumps.start(lease)
            prefers_alone = (own or _sharing_is_asked_for()) and not self._slot.programs_differ()
            if prefers_alone or not self._slot.settle(together=True):
                own = own or self._try_compile_alone(options)
                offered = self._offer_or_say(own) if own else None
            if self._slot.settle(together=offered is None):
                # Frees the device's memory before the compile needs it.
                own = found = None
                self.transfer.delete()
                decision = self.record(self._propose_together())
                return self._compile_together(decision, options, lease, publishes=True)
            if own and lease:
                self._publish(own.executable, lease)
        return self.obey(self.record(offered or Decision("apart", self.peers.own)), own)

    def obey(self, decision: Decision, own: Loaded | None) -> Any:
        if decision.action == "together":
            return self._join(decision)
        if decision.action == "load":
            return self._use_or_compile(own or self.obtain(decision), decision)
        say_once("jax.ranks_differ", _compiled_apart(self._program))
        return self.use(own) if own else self._compile_uncached("jax.ranks_differ", alone=True)

    def serve_again(self, decision: Decision) -> Any:
        if decision.action != "load":
            # The job's store still has the other ranks' autotuning, so this waits for none of them.
            return self._compile_uncached("jax.compiled_again", alone=decision.action == "apart")
        blob = _retained.get(decision.identity)
        loaded = self.from_daemon(decision) or self.load_peers_bytes(blob, decision)
        return self._use_or_compile(loaded, decision)

    def _offer_or_say(self, own: Loaded) -> Decision | None:
        if not (offered := self.offer(own)):
            why = f"JAX's coordination service has no room for its {len(own.blob)} bytes"
            say_once("jax.job_store_full", f"all ranks compile {self._program.name}, as {why}")
        return offered

    def _use_or_compile(self, loaded: Loaded | None, decision: Decision) -> Any:
        loaded = loaded or self._reproduce(decision)
        _retained.pop(decision.identity, None)
        _retained[decision.identity] = loaded.blob
        while sum(map(len, list(_retained.values()))) > RETAINED_MAX:
            _retained.popitem(last=False)
        return self.use(loaded)

    def _reproduce(self, decision: Decision) -> Loaded:
        """The last resort of a rank that cannot load what the others run."""
        fresh = self._compile_uncached("jax.will_not_load", alone=True)
        copy = self.load_bytes(self._program.backend.serialize_executable(fresh), decision)
        if copy and decision.fingerprint and fingerprint(copy.executable) == decision.fingerprint:
            return copy
        # With another executable, the job would hang, or add up the wrong buffers.
        raise RuntimeError(
            f"oncecache: this rank can neither load nor reproduce the {self._program.name} that "
            f"rank {decision.rank} runs. To compile on all ranks, use `oncecache run --recompile`"
        )

    def _try_compile_alone(self, options: Any) -> Loaded | None:
        """Returns a loaded copy, which shows that the other ranks can load it too."""
        alone = _alone(dataclasses.replace(self._program, compile_options=options))
        try:
            fresh = self.compilation.compile_with(alone.compile_options, autotuning.fetch(alone))
            draft = Draft(alone.backend.serialize_executable(fresh))
            del fresh
            return self.load(entry_from_draft(draft, self.compilation.compile_ns))
        except Exception:
            # The other ranks will now compile together, and would wait for this one for ever. If
            # the program is at fault, that compile raises the error on each of them.
            return None

    def _propose_together(self) -> Decision:
        """All ranks get the deciding rank's autotuning results, whatever their own daemons have."""
        decision = Decision("together", self.peers.own, identity=secrets.token_hex(16))
        known = autotuning.fetch(self._program)
        if not (known and self.transfer.upload(known)):
            return decision
        sha256 = hashlib.sha256(known).hexdigest()
        return dataclasses.replace(decision, size=len(known), sha256=sha256)

    def _join(self, decision: Decision) -> Any:
        """Compiles together, without dumps. One rank on each host publishes."""
        options, decider = self.compilation.dumps.silent_options(), self.peers.ranks[decision.rank]
        if decider.host == self.peers.me.host or not self.peers.is_first_on_host:
            with contextlib.suppress(Error):
                core.client().count_joint_compile()
            return self._compile_together(decision, options, None, publishes=False)
        lease = None
        if self.stored is None:
            with contextlib.suppress(Error):
                found = core.client().fetch(self._key, wait=0)
                if isinstance(found, Lease):
                    lease = found
                else:
                    self.stored = Stored(found.id, "")
                del found
        with lease or contextlib.nullcontext():
            return self._compile_together(decision, options, lease, publishes=True)

    def _compile_together(
        self, decision: Decision, options: Any, lease: Lease | None, *, publishes: bool
    ) -> Any:
        known = self.transfer.download(decision.size, decision.sha256) if decision.size else None
        self.leave()
        if publishes and self.stored and not lease:
            # The daemon has counted a hit, which `run --require-hits` must not accept.
            core.count_uncached(core.Uncacheable("jax.other_rank_missed"))
        executable = self.compilation.compile_with(options, known or b"", publishes)
        # With a pass, the entry is someone else's to publish, or cannot be stored.
        if publishes and (lease.pass_reason is None if lease else self.stored):
            origin = decision.identity and f"{decision.identity} {fingerprint(executable)}"
            self._publish(executable, lease, origin)
        return executable

    def _publish(self, executable: Any, lease: Lease | None, origin: str = "") -> None:
        """Without a lease, it replaces the daemon's entry, so that all hosts have the same one."""
        try:
            draft = self._draft(executable, origin)
        except core.Uncacheable as uncacheable:
            if lease:
                core.abandon(lease, uncacheable)
            return
        if lease:
            core.client().publish_or_log(lease, draft)
        elif self.stored:
            core.publish(self._key, dataclasses.replace(draft, replaces=self.stored.id))

    def _draft(self, executable: Any, origin: str) -> Draft:
        if self._slot.programs_differ():
            # A later job would have a hit on some ranks only.
            raise core.Uncacheable("jax.ranks_differ", _programs_differ(self._program))
        draft = core.draft_of(self.compilation, executable)
        parts = {ORIGIN: origin.encode()} if origin else {}
        return dataclasses.replace(draft, parts=parts, compile_ns=self.compilation.compile_ns)

    def _compile_uncached(self, reason: str, *, alone: bool) -> Any:
        core.count_uncached(core.Uncacheable(reason))
        options = self.compilation.dumps.silent_options()
        if not alone:
            return self.compilation.compile_with(options, None)
        # With the known autotuning results, the compile makes the choices that the others made.
        program = _alone(dataclasses.replace(self._program, compile_options=options))
        known = autotuning.fetch(program)
        return self.compilation.compile_with(program.compile_options, known, publishes=False)


def _name_on_all_hosts(compilation: JaxCompilation) -> str:
    """Equal on ranks that can run each other's executables, and that ask for the same dumps."""
    program, fields = compilation.program, compilation.fields | dict.fromkeys(_HOST_FIELDS, "any")
    fields["compiler"] = _DRIVER_VERSION.sub("", str(fields["compiler"]))
    if program.on_cpu or gpus.has_host_code(program.bytecode):
        fields["processor"] = machine.processor()
    return Key(fields, dumps=compilation.dumps.asked).hex


def _alone(program: Program) -> Program:
    """The program with options under which its compile waits for no other rank."""
    if program.backend.platform not in ranks.SHARDED_AUTOTUNING_PLATFORMS:
        return program
    return program.with_override("xla_gpu_shard_autotuning", False)


def _programs_differ(program: Program) -> str:
    why = "the ranks differ in its code, its compiler options or their CUDA libraries"
    return f"{program.name} is not cached, as {why}"


def _compiled_apart(program: Program) -> str:
    why = "a rank has loaded a version of it with other constants, options or CUDA libraries"
    return f"{program.name} is not cached, and compiles without waiting for other ranks, as {why}"


def _sharing_is_asked_for() -> bool:
    return switches.is_on("ONCECACHE_SHARE_ACROSS_RANKS")
