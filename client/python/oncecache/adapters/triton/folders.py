"""Replacements for the cache, dump and override managers that triton.compile uses."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any


class KernelFolder:
    """The kernel's folder in Triton's own cache, where Inductor and profilers look for its files.

    The folder is written but never trusted: a file that is already there may be an override, or
    come from another ptxas.
    """

    def __init__(self, manager: Any, files: dict[str, bytes]) -> None:
        """`files` holds a hit's files. If it is empty, the compile's files are collected in it."""
        self._manager, self._files = manager, files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def get_group(self, filename: str) -> dict[str, str] | None:
        if not self._files:
            return None
        stem = filename.rpartition(".")[0]
        named = {f"{stem}.{extension}": data for extension, data in self._files.items()}
        group = {name: write_unless_there(self._manager, name, named[name]) for name in named}
        if self._manager.get_group(filename) != group:
            self._manager.put_group(filename, group)
        return group

    def put(self, data: object, filename: str, binary: bool = True) -> Any:
        content = self._files[filename.rpartition(".")[2]] = as_bytes(data)
        return self._manager.put(content, filename)


class DumpFolder:
    """A lease's folder for TRITON_KERNEL_DUMP. With None, the dumps go nowhere."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def put(self, data: object, filename: str, binary: bool = True) -> None:
        if self._folder:
            Path(self._folder).mkdir(exist_ok=True)
            Path(self._folder, filename).write_bytes(as_bytes(data))


class NoOverrides:
    """Hides overrides. The key was made without any, so a newer one must not be published."""

    def get_file(self, filename: str) -> None:
        return None


def kernel_from_files(files: dict[str, bytes], kernel: Any) -> Any:
    """Returns `kernel`, or a copy built from `files` if Triton has read back other contents.

    Kernels that Triton's key cannot tell apart have the same folder, which ranks often share. So
    another worker can overwrite the files before Triton reads them back.
    """
    if not _has_other_files(kernel, files):
        return kernel
    with tempfile.TemporaryDirectory(prefix="oncecache-") as folder:
        group = {name: str(Path(folder, name)) for name in kernel.metadata_group}
        for name, path in group.items():
            Path(path).write_bytes(files[name.rpartition(".")[2]])
        own = type(kernel)(kernel.src, group, kernel.hash)
    own.metadata_group = kernel.metadata_group
    return own


def _has_other_files(kernel: Any, files: dict[str, bytes]) -> bool:
    # A later Triton may hold the files differently, and that must not fail the compile.
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        if any(as_bytes(read) != files[extension] for extension, read in kernel.asm.items()):
            return True
        metadata = json.loads(json.dumps(kernel.metadata._asdict(), default=vars))
        return not json.loads(files["json"]).items() <= metadata.items()
    return False


def as_bytes(data: object) -> bytes:
    return data if isinstance(data, bytes) else str(data).encode()


def write_unless_there(manager: Any, filename: str, content: bytes) -> str:
    """Writes the file unless it already has this content, and returns its path."""
    path = manager.get_file(filename)
    with contextlib.suppress(OSError):
        if path and Path(path).read_bytes() == content:
            return str(path)
    return str(manager.put(content, filename))
