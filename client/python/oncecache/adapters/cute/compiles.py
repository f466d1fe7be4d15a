"""One call of CuTe DSL's Compiler.compile as a core.Compilation.

That function runs the pipeline on a module in place, and then a hook that adds TVM-FFI's wrapper.
The hook depends on Python objects, so it is not cached. The function is called twice: with the
pipeline and without the hook, for which a hit can stand in, and then with the hook and no passes.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._messages import describe
from ...entry import EXECUTABLE, Draft, Entry
from ...lease import Lease
from .. import core, patches, timing
from . import file_cache, kept_files, modules, verifying
from .request import Request

_NO_PASSES = "builtin.module()"
# What CuTe DSL runs on a copy before it prints a module. It is not a compile.
_CLEAN_UP = "builtin.module(canonicalize,cse)"


def attach(compiler: ModuleType) -> None:
    if compiler.Compiler.compile.__globals__ is not vars(compiler):
        raise LookupError("another library has replaced Compiler.compile")
    patches.wrap(compiler.Compiler, compile=_compile)
    file_cache.is_second = True
    if hasattr(getattr(compiler, "CompileCallable", None), "compile_to"):
        patches.wrap(compiler.CompileCallable, compile_to=_compile_to)


@dataclasses.dataclass(frozen=True)
class Compiled:
    module: Any
    kept: kept_files.Files = dataclasses.field(default_factory=dict)
    # True for a module from CuTe DSL's own file cache, which stores what the hook has made.
    is_hooked: bool = False


class ModuleCompilation:
    framework = "cute"

    def __init__(self, request: Request, run: Callable[[str], object]) -> None:
        """`run` runs a pipeline on the request's module."""
        self._request, self._run = request, run
        self.key = request.key()
        self._attachments: dict[str, bytes] = {}
        self._source_paths: set[str] = set()

    def load(self, entry: Entry) -> Compiled:
        kept = {name: part.tobytes() for name, part in entry.parts.items()}
        module = modules.parse(kept.pop(EXECUTABLE), self._request.module.context)
        try:
            kept_files.write(self._request.pipeline, kept)
        except OSError as error:
            raise core.Uncacheable("cute.folder_unusable") from error
        return Compiled(module, kept)

    def compile(self, lease: Lease) -> Compiled:
        self._source_paths = self._request.unkeyed_paths()
        if self.key.keeps_ir:
            self._attachments["traced.mlir"] = modules.readable(self._request.module).encode()
        return self._compile()

    def verify(self, entry: Entry, loaded: Compiled) -> Compiled:
        has_line_info = self._request.pipeline.has_line_info
        cached = verifying.summary(loaded.module, loaded.kept, has_line_info)
        with core.failure_as_difference(self.key, entry, cached):
            fresh = self._compile()
        summary = verifying.summary(fresh.module, fresh.kept, has_line_info)
        core.compare(self.key, entry, cached, summary)
        return fresh

    def draft(self, executable: Compiled) -> Draft:
        self._request.check_unchanged()
        code = modules.text(executable.module)
        for path in self._source_paths:
            if path in code:
                raise LookupError(f"its code holds the path {path}")
        return Draft(modules.bytecode(executable.module), executable.kept, self._attachments)

    def bypass(self) -> Compiled:
        if (stored := file_cache.load(self._request.module)) is not None:
            return Compiled(stored, is_hooked=True)
        self._run(self._request.pipeline.text)
        return Compiled(self._request.module)

    def _compile(self) -> Compiled:
        kept = kept_files.collect(self._request.pipeline, self._run)
        return Compiled(self._request.module, kept)


def _compile(
    original: Callable[..., Any], self: Any, module: Any, pipeline: str, *more: Any, **keywords: Any
) -> Any:
    def run(compiler: Any, passes: str) -> Any:
        return original(compiler, module, passes, *more, **keywords)

    if pipeline == _CLEAN_UP:
        return run(self, pipeline)
    request = functools.partial(Request, original, self, module, pipeline, *more, **keywords)
    with timing.step("cute", lambda: modules.name_in(modules.text(module))):
        return _serve(self, module, pipeline, request, run)


def _serve(
    self: Any,
    module: Any,
    pipeline: str,
    request: Callable[[], Request],
    run: Callable[[Any, str], Any],
) -> Any:
    unhooked = copy.copy(self)
    unhooked._post_compile_hook = None
    try:
        with timing.making_key(lambda: "CuTe DSL module"):
            compilation = ModuleCompilation(request(), lambda passes: run(unhooked, passes))
    except core.Uncacheable as uncacheable:
        core.count_uncached(uncacheable)
    except Exception as error:
        advice = f"CuTe DSL compiles without the cache: {describe(error)}"
        core.count_uncached(core.Uncacheable("cute.unrecognised", advice))
    else:
        compiled = core.serve(compilation)
        modules.replace_contents(module, compiled.module)
        return run(unhooked if compiled.is_hooked else self, _NO_PASSES)
    if (stored := file_cache.load(module)) is None:
        return run(self, pipeline)
    modules.replace_contents(module, stored)
    return run(unhooked, _NO_PASSES)


def _compile_to(original: Callable[..., Any], self: Any, *more: Any, **keywords: Any) -> Any:
    """cute.compile_to has a compiler of its own, whose stages run in C++."""
    core.count_uncached(core.Uncacheable("cute.compile_to"))
    return original(self, *more, **keywords)
