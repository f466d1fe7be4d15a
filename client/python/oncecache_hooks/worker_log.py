"""Tells `oncecache run` and `oncecache doctor` what became of this process's adapters.

client/preload/worker_log.h describes the log. Where there is none, nothing is written.
"""

import os

_PREFIX = "oncecache-workers-1-"
_SIZE_MAX = 64 << 20
_FIELD_MAX = 400
_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


def write(event: str, framework: str, detail: str = "") -> bool:
    """Returns False if another process of the job has written the same, so that only one prints."""
    path, _, name = os.environ.get("ONCECACHE_WORKER_LOG", "").partition(":")
    job = os.environ.get("ONCECACHE_JOB", "")
    news = b"".join(
        _field(each.encode(errors="replace")) for each in (event, job, framework, detail)
    )
    try:
        # On another host, the path could lead to any file.
        if not name.startswith(_PREFIX) or name not in os.readlink(path):
            return True
        with open("/proc/self/cmdline", "rb") as command:
            process = _field(os.readlink(b"/proc/self")) + _field(command.read())[:-1]
        with open(path, "a+b", buffering=0) as log:
            if log.tell() >= _SIZE_MAX:
                return True
            size = log.write(news + process + b"\n")
            return not detail or news not in os.pread(log.fileno(), log.tell() - size, 0)
    except OSError:
        return True


def _field(text: bytes) -> bytes:
    return text[:_FIELD_MAX].translate(_SPACES) + b"\t"
