"""The result of a fetch that did not hit: a lease, which others wait for, or a pass."""

import contextlib
import enum
import os
from types import TracebackType

from ._library import Buffer, Handle, InvalidError, Status, decode, encode, encode_message, library
from ._messages import describe
from .entry import Draft, as_draft, draft_in_c


class Published(enum.Enum):
    """How a publish ended."""

    WON = Status.OK
    # Another publish came first, and stands.
    LOST = Status.EXISTS
    # The key asks for dumps, and only a lease holder has them.
    SKIPPED = Status.SKIPPED


class Lease:
    """A lease or a pass. Use it in a `with` block, which ends it however the block is left.

    An Exception fails the lease, so that all waiters compile for themselves. Leaving in any other
    way without a publish, Ctrl-C included, gives the lease to the oldest waiter.
    """

    def __init__(self, handle: Handle, log_callback: object) -> None:
        self._handle = handle
        # The library may log through its client's callback for as long as the lease lives.
        self._log_callback = log_callback
        reason = library().oncecache_lease_pass_reason(handle)
        # None for a lease, and the reason for a pass.
        self.pass_reason: str | None = decode(reason) if reason else None
        self.pass_message = decode(library().oncecache_lease_pass_message(handle) or b"")

    @property
    def ended(self) -> bool:
        return not self._handle

    def dump_folder(self, label: str) -> str | None:
        """Where to write the dumps that the key asked for under `label`, or None for no dumps."""
        folder = library().oncecache_lease_dump_folder(self._open_handle(), encode(label))
        return os.fsdecode(folder) if folder else None

    def publish(self, made: Draft | Buffer) -> Published:
        handle = self._open_handle()
        with draft_in_c(as_draft(made)) as draft, contextlib.closing(handle):
            return Published(library().oncecache_lease_publish(handle, draft))

    def fail(self, message: str) -> None:
        """All waiters get a pass, with `message`. The dumps stay, in a folder marked as failed."""
        library().oncecache_lease_fail(self._open_handle(), encode_message(message))
        self._handle.close()

    def give_up(self) -> None:
        """Gives the lease to the oldest waiter, and removes the dumps. Harmless if it has ended."""
        self._handle.close()

    def __enter__(self) -> "Lease":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if not self.ended and isinstance(error, Exception):
                self.fail(describe(error))
        finally:
            self.give_up()

    def _open_handle(self) -> Handle:
        if self.ended:
            raise InvalidError("the lease has ended")
        return self._handle
