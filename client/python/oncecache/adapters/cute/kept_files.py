"""The PTX and cubin files that a compile keeps on request.

They are results, and not dumps: CuTe DSL reads them back for `__ptx__`, `__cubin__`, SASS and
device objects, and FlashAttention does to run another ptxas. So they are parts of the entry, and a
hit writes them too, unless another worker has already written the same bytes there.
"""

import contextlib
import glob
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..core import Uncacheable
from .pipelines import Pipeline

# By name: the kind of file, and then the ending that the compiler gives it.
Files = dict[str, bytes]

_START_SIZE_MAX = 255 - len(".sm_100a.cubin")


def check_writable(pipeline: Pipeline) -> None:
    """Some releases fail the compile if they cannot write a file, and some go on. They decide."""
    for start in pipeline.kept.values():
        existing = glob.glob(f"{glob.escape(start)}.*")
        if (
            len(os.fsencode(os.path.basename(start))) > _START_SIZE_MAX
            or not os.access(_folder(start), os.W_OK | os.X_OK)
            or not all(os.path.isfile(path) and os.access(path, os.W_OK) for path in existing)
        ):
            raise Uncacheable("cute.folder_unusable")


def collect(pipeline: Pipeline, run: Callable[[str], object]) -> Files:
    """Compiles into a private folder, since every variant of a function gets the same file name."""
    if not pipeline.kept:
        run(pipeline.text)
        return {}
    beside = _folder(next(iter(pipeline.kept.values())))
    with tempfile.TemporaryDirectory(prefix=".oncecache-", dir=beside) as folder:
        try:
            # Not the absolute path, whose other characters the pipeline's text may not allow.
            run(pipeline.keeping_in(os.path.join(beside, os.path.basename(folder))))
        finally:
            # After an error from ptxas, the PTX is what the user wants to see.
            files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
            write(pipeline, files)
    return files


def write(pipeline: Pipeline, files: Files) -> None:
    for name, content in files.items():
        kind, dot, ending = name.partition(".")
        if "/" in ending:
            raise ValueError(f"it has a part named {name}")
        path = Path(pipeline.kept[kind] + dot + ending)
        with contextlib.suppress(OSError):
            if path.read_bytes() == content:
                continue
        path.write_bytes(content)


def _folder(start: str) -> str:
    return os.path.dirname(start) or "."
