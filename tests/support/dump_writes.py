"""Which files a process opens for writing, as strace sees it."""

import collections
import re

_CALL = re.compile(r'(?P<call>\w+)\((?:[^,"]+, )?"(?P<path>[^"]*)"(?:, (?P<flags>[\w|]+))?')
_WRITING = re.compile("O_WRONLY|O_RDWR|O_CREAT")


def strace(log):
    """A prefix for a command, which logs the files that it and its children open."""
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-s4096", "-etrace=/^(open|creat)", f"-o{log}"]


def opened_for_writing(log, cwd, folder):
    """The paths under `folder`, relative to it, once for each attempt to open them for writing."""
    calls = [call for line in log.read_text().splitlines() if (call := _CALL.search(line))]
    assert calls, f"strace wrote nothing to {log}"
    writes = [c for c in calls if c["call"] == "creat" or _WRITING.search(c["flags"] or "")]
    paths = [cwd / call["path"] for call in writes]
    return [path.relative_to(folder) for path in paths if path.is_relative_to(folder)]


def dump_sets(folder):
    """Counts the compiles under `folder` by their input HLO and the names of their dump files."""
    compiles = collections.defaultdict(dict)
    for file in folder.rglob("module_*"):
        number, name = file.name.split(".", 1)
        if file.is_file():
            compiles[file.parent, number][name] = file
    return collections.Counter(
        (next(f.read_text() for n, f in files.items() if "before_opt" in n), frozenset(files))
        for files in compiles.values()
    )
