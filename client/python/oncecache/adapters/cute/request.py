"""The arguments of CuTe DSL's Compiler.compile, and the key that they make."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ...key import Field, Key
from ..core import Uncacheable
from . import kept_files, modules, toolchain
from .pipelines import Pipeline

# With any of these the compiler reports on the kernel, which a hit could not.
_DIAGNOSTICS = ("remark_output", "collect_compiler_diagnostics", "warnings_as_errors")
# These shape only messages, or repeat what the pipeline says.
_UNKEYED = {
    *("self", "module", "pipeline", "arch", "cuda_toolkit", "enable_debug_info"),
    *("remark_filter", "warnings_filter", *_DIAGNOSTICS),
}
# What the extension module reads itself. CuTe DSL's own variables end up in the module or pipeline.
_VARIABLES = ("CAN_FINALIZE_DEBUG", "LLVM_OVERRIDE_PRODUCER", "NVVM_IR_VER_CHK")

_LIBRARY_ATTRIBUTE = re.compile(r'(?<=[{ ])("?link-libraries"? = )\[("[^"]*"(?:, "[^"]*")*)\]')
_TARGET_THAT_LINKS = re.compile(r"#nvvm\.target<.*\b(link|flags) = ")


class Request:
    def __init__(
        self,
        function: Callable[..., Any],
        compiler: Any,
        module: Any,
        pipeline: str,
        *more: Any,
        **keywords: Any,
    ) -> None:
        """Raises Uncacheable if this call of `function` cannot be cached."""
        bound = inspect.signature(function).bind(compiler, module, pipeline, *more, **keywords)
        bound.apply_defaults()
        _check_cacheable(bound.arguments)
        self.module, self.pipeline = module, Pipeline(pipeline)
        kept_files.check_writable(self.pipeline)
        self._arguments = {n: value for n, value in bound.arguments.items() if n not in _UNKEYED}
        if not all(isinstance(value, bool) for value in self._arguments.values()):
            raise LookupError(f"it does not recognise the arguments {self._arguments}")
        self._libraries = toolchain.describe_libraries(self.pipeline)
        self._unit = _LIBRARY_ATTRIBUTE.sub(self._number_libraries, modules.text(module))
        if _TARGET_THAT_LINKS.search(self._unit):
            raise Uncacheable("cute.unknown_library")

    def key(self) -> Key:
        variables = [f"{name}={os.environ[name]!r}" for name in _VARIABLES if name in os.environ]
        fields: dict[str, Field] = {
            "unit": self._unit.encode(),
            "compiler": toolchain.describe_compiler(self.pipeline),
            "target": self.pipeline.target,
            "options": self.pipeline.options,
            "libraries": self._libraries,
            "arguments": " ".join(f"{name}={value}" for name, value in self._arguments.items()),
            "environment": " ".join(variables) or "defaults",
        }
        if self.pipeline.is_debug:
            fields["locations"] = modules.with_locations(self.module).encode()
        elif self.pipeline.has_line_info:
            located = modules.with_locations(self.module)
            fields["lines"] = modules.SOURCE_PATH.sub(_file_name, located).encode()
        return Key(
            fields,
            name=modules.name_in(self._unit),
            # A text with commas would be compared as a list of passes, and not of options.
            descriptions={"options": self.pipeline.options.replace(",", " ")},
            offers_ir=True,
        )

    def unkeyed_paths(self) -> set[str]:
        """The source files of which the key has no path. Call it before the compile."""
        if self.pipeline.is_debug:
            return set()
        paths = set(modules.SOURCE_PATH.findall(modules.with_locations(self.module)))
        return {path for path in paths if "/" in path and path not in self._unit}

    def check_unchanged(self) -> None:
        if toolchain.describe_libraries(self.pipeline) != self._libraries:
            raise LookupError("a library changed during the compile")

    def _number_libraries(self, found: re.Match[str]) -> str:
        """CuTe DSL copies these paths into the pipeline, and the key has those files' contents."""
        paths = re.findall(r'"([^"]*)"', found[2])
        if not set(paths) <= set(self.pipeline.libraries):
            raise Uncacheable("cute.unknown_library")
        return f"{found[1]}{[self.pipeline.libraries.index(path) for path in paths]}"


def _check_cacheable(arguments: dict[str, Any]) -> None:
    if arguments["self"].passmanager is not sys.modules["cutlass._mlir.passmanager"]:
        raise LookupError("it has another pass manager")
    is_tracing = sys.modules["cutlass._mlir.ir"]._GlobalDebug.flag
    is_asked = any(map(arguments.get, _DIAGNOSTICS)) or " diagnostic=" in arguments["pipeline"]
    if is_tracing or is_asked or "DUMP_KNOBS_TO_FILE" in os.environ:
        advice = "CuTe DSL compiles without the cache: its diagnostics need a real compile"
        raise Uncacheable("cute.diagnostics", advice)


def _file_name(found: re.Match[str]) -> str:
    return f'"{os.path.basename(found[1])}"'
