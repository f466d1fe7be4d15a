"""The PTX, cubin and IR files that CuTe DSL keeps on request.

They are results, and not dumps: CuTe DSL reads them back for `__ptx__`, `__cubin__`, `__mlir__`,
SASS and device objects, and FlashAttention does to run another ptxas. So every worker needs them,
and writes them unless another has already written the same bytes there. PTX and cubins are parts of
the entry. The IR is what each worker has traced.
"""

import glob
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
        if not _holds(path, content):
            _replace(path.resolve(), content)


def save_ir(
    original: Callable[..., Any], dsl_name: str, module: Any, fname: str, *more: Any, **named: Any
) -> Any:
    """Wraps CuTe DSL's function. Any other way of calling it is for the file cache, or is older."""
    if not more and named.keys() == {"output_dir", "enable_debug_info"} and named["output_dir"]:
        path = Path(named["output_dir"], f"{dsl_name.lower()}_{fname}.mlir")
        text = module.operation.get_asm(enable_debug_info=named["enable_debug_info"])
        if _holds(path, f"{text}\n".encode()):
            return path.resolve()
    return original(dsl_name, module, fname, *more, **named)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


def _replace(path: Path, content: bytes) -> None:
    """Workers that waited for one compile all come here at once, and each then reads the file."""
    with tempfile.TemporaryDirectory(prefix=".oncecache-", dir=path.parent) as folder:
        whole = Path(folder, path.name)
        whole.write_bytes(content)
        whole.replace(path)


def _folder(start: str) -> str:
    return os.path.dirname(start) or "."
