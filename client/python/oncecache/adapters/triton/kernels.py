"""One call of triton.compile as a core.Compilation: how to load, compile and serialize it.

Triton's own function runs in every case, with its managers replaced (see folders.py). On a hit, the
cache manager presents the entry's files, so Triton only loads them. With a lease, it presents
nothing and collects the files that Triton writes, which become the draft. If no key can be built,
the reason is counted and Triton runs with its own managers.
"""

import contextvars
import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._messages import describe
from ...entry import EXECUTABLE, Draft, Entry
from ...lease import Lease
from .. import core, patches, timing
from . import summaries, verifying
from .folders import DumpFolder, KernelFolder, NoOverrides, kernel_from_files
from .request import DUMP_LABEL, Request

# Modules that import triton.compile by name, and so need the patched one too.
_EXPORTERS = ("triton.compiler", "triton")

_current: contextvars.ContextVar["KernelCompilation | None"]
_current = contextvars.ContextVar("oncecache kernel", default=None)


def attach(compiler: ModuleType) -> None:
    original = compiler.compile
    patches.wrap(
        compiler,
        compile=_compile,
        get_cache_manager=_cache_manager,
        get_dump_manager=_dump_manager,
        get_override_manager=_override_manager,
    )
    for name in _EXPORTERS:
        exported = vars(sys.modules[name])
        if exported.get("compile") is original:
            exported["compile"] = compiler.compile


class KernelCompilation:
    framework = "triton"

    def __init__(self, request: Request, compile: Callable[[], Any]) -> None:
        self._request, self._compile = request, compile
        self.key = request.key()
        # The kernel's files by extension: those of a hit, or those that the compile has made.
        self.files: dict[str, bytes] = {}
        self.dump_folder: str | None = None

    def load(self, entry: Entry) -> Any:
        self.files = {name: part.tobytes() for name, part in entry.parts.items()}
        self.files[self._request.binary_extension] = self.files.pop(EXECUTABLE)
        if "json" not in self.files:
            raise LookupError("it has no metadata")
        try:
            return self._run()
        except OSError as error:
            raise core.Uncacheable("triton.folder_unusable") from error

    def compile(self, lease: Lease) -> Any:
        self.files = {}
        self.dump_folder = lease.dump_folder(DUMP_LABEL)
        return self._run()

    def verify(self, entry: Entry, loaded: Any) -> Any:
        cached, binary = self.files, self._request.binary_extension
        self.files = {}
        with core.failure_as_difference(self.key, entry, verifying.summary(cached, binary)):
            fresh = self._run()
        verifying.compare(self.key, entry, cached, self.files, binary)
        return fresh

    def draft(self, executable: Any) -> Draft:
        self._request.check_unchanged(executable)
        parts = dict(self.files)
        if len(parts) != len(executable.metadata_group):
            raise LookupError(f"its files are {', '.join(executable.metadata_group)}")
        summary = summaries.of_kernel(executable.src)
        return Draft(parts.pop(self._request.binary_extension), parts, summary=summary)

    def bypass(self) -> Any:
        return _run_as(None, self._compile)

    def _run(self) -> Any:
        return kernel_from_files(self.files, _run_as(self, self._compile))


def _run_as(compilation: KernelCompilation | None, compile: Callable[[], Any]) -> Any:
    token = _current.set(compilation)
    try:
        return compile()
    finally:
        _current.reset(token)


def _compile(
    original: Callable[..., Any],
    src: Any,
    target: Any = None,
    options: Any = None,
    *more: Any,
    **keywords: Any,
) -> Any:
    compile = functools.partial(original, src, target, options, *more, **keywords)
    if not isinstance(src, str):
        # If Triton refuses the source, it must do so here. A second try would pass, under a hash
        # that the first has left unfinished.
        src.hash()
    with timing.step("triton", lambda: os.path.basename(str(getattr(src, "name", src)))):
        return _serve(functools.partial(Request, src, target, options, *more, **keywords), compile)


def _serve(request: Callable[[], Request], compile: Callable[[], Any]) -> Any:
    try:
        # Triton hashes its own files for any compile, so that is not the cache's overhead.
        sys.modules["triton.runtime.cache"].triton_key()
        with timing.making_key(lambda: "Triton kernel"):
            compilation = KernelCompilation(request(), compile)
    except core.Uncacheable as uncacheable:
        core.count_uncached(uncacheable)
        return _run_as(None, compile)
    except Exception as error:
        trouble = describe(error)
    else:
        return core.serve(compilation)
    # If the fault is the caller's, such as a bad option, Triton now raises it.
    kernel = _run_as(None, compile)
    version = sys.modules["triton"].__version__
    why = f"oncecache does not recognise this part of Triton {version}: {trouble}"
    advice = f"Triton compiles without the cache, because {why}"
    core.count_uncached(core.Uncacheable("triton.unrecognised", advice))
    return kernel


def _cache_manager(original: Callable[[str], Any], key: str) -> Any:
    compilation = _current.get()
    return KernelFolder(original(key), compilation.files) if compilation else original(key)


def _dump_manager(original: Callable[[str], Any], key: str) -> Any:
    compilation = _current.get()
    if compilation is None:
        return original(key)
    # Under the name that TRITON_OVERRIDE_DIR needs, as in Triton's own dumps.
    name = sys.modules["triton.runtime.cache"]._base32(key)
    return DumpFolder(compilation.dump_folder and os.path.join(compilation.dump_folder, name))


def _override_manager(original: Callable[[str], Any], key: str) -> Any:
    return NoOverrides() if _current.get() else original(key)
