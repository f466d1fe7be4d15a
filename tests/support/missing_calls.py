"""Makes the kernel refuse system calls to a process and its children, as an older kernel would.

A seccomp filter does it, built by libseccomp, which apt itself needs on Debian.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import termios
from dataclasses import dataclass

from wire import ADD_SEALS, GET_SEALS

ALLOW, FAIL_WITH, MASKED_EQUALS = 0x7FFF0000, 0x50000, 7
INT = 0xFFFFFFFF
MAP_FIXED, MADV_COLLAPSE, SO_PEERGROUPS = 0x10, 25, 59
# Linux 4.19 and 5.0 added no call. From 5.1 on, new ones have these numbers on every architecture.
NUMBERS_AFTER_4_18 = range(424, 512)


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@dataclass(frozen=True)
class Refusal:
    call: str | int
    error: int = errno.ENOSYS
    where: tuple = ()


def equals(argument, value):
    return Comparison(argument, MASKED_EQUALS, INT, value)


def has_bits(argument, bits):
    return Comparison(argument, MASKED_EQUALS, bits, bits)


def command_of(call, argument, value, error=errno.EINVAL):
    return [Refusal(call, error, (equals(argument, value),))]


MISSING = {
    "memfd_create": [Refusal("memfd_create")],
    "F_ADD_SEALS": command_of("fcntl", 1, ADD_SEALS),
    "F_GET_SEALS": command_of("fcntl", 1, GET_SEALS),
    # A filter cannot tell a memfd from a file. But only a payload of 2 MiB or more is mapped so.
    "mmap": [
        Refusal(
            "mmap",
            errno.EPERM,
            (equals(2, mmap.PROT_READ), equals(3, mmap.MAP_PRIVATE | MAP_FIXED)),
        )
    ],
    "MADV_COLLAPSE": command_of("madvise", 2, MADV_COLLAPSE),
    "SEEK_HOLE": command_of("lseek", 2, os.SEEK_HOLE),
    "SIOCOUTQ": command_of("ioctl", 1, termios.TIOCOUTQ, errno.ENOTTY),
    "SO_PEERGROUPS": command_of("getsockopt", 2, SO_PEERGROUPS, errno.ENOPROTOOPT),
    "O_TMPFILE": [Refusal("openat", errno.EOPNOTSUPP, (has_bits(2, os.O_TMPFILE),))],
    "F_OFD_SETLK": command_of("fcntl", 1, fcntl.F_OFD_SETLK),
    "F_SETLEASE": command_of("fcntl", 1, fcntl.F_SETLEASE),
    "inotify": [Refusal("inotify_init1")],
    "ioprio_set": [Refusal("ioprio_set")],
    "sched_setscheduler": [Refusal("sched_setscheduler", errno.EPERM)],
    "seccomp": [Refusal("seccomp", errno.EINVAL)],
    "process_vm_readv": [Refusal("process_vm_readv", errno.EPERM)],
}
MISSING["Linux 4.18"] = [
    *map(Refusal, NUMBERS_AFTER_4_18),
    # It has seccomp, but no listeners.
    *MISSING["seccomp"],
    *MISSING["MADV_COLLAPSE"],
]


def without(*names):
    """The options for host.spawn() and the like that take away these entries of MISSING."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    for refusal in (refusal for name in names for refusal in MISSING[name]):
        call, where = refusal.call, refusal.where
        if isinstance(call, str):
            call = library.seccomp_syscall_resolve_name(call.encode())
        comparisons = (Comparison * len(where))(*where)
        action = FAIL_WITH | refusal.error
        assert library.seccomp_rule_add_array(context, action, call, len(where), comparisons) == 0

    def load():
        assert library.seccomp_load(context) == 0

    return {"preexec_fn": load}
