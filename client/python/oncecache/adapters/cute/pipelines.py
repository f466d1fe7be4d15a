"""Reads the text of a pass pipeline: its target, the files that it names, and its other options.

Only the passes and options listed here are cached. Any other could read or write a file.
"""

import re
from collections.abc import Callable

from ..core import Uncacheable

_PASSES = {
    *("builtin.module", "gpu.module", "cute-to-nvvm"),
    *("lir-to-cute-dsl", "lir-to-cute", "lir-func-finalization"),
}

# Their values are words or numbers.
_PLAIN_OPTIONS = re.compile(
    r"cubin-chip|opt-level|rdc|enable-assertions|preserve-line-info|check-inline-asm|index-bitwidth"
    r"|enable-cuda-dialect|cuda-dialect-external-module|enable-pyir|enable-fastmath-conversion"
    r"|enable-lir-func-finalization|require-configure-launch|use-[a-z-]+-pass"
)
_PTXAS_FLAGS = re.compile(
    r"(\s*(-O\d|--?(O|opt-level|v|verbose|g|device-debug|lineinfo|generate-line-info|fmad"
    r"|maxrregcount|register-usage-level|regUsageLevel|maxntid|minnctapersm|dlcm|def-load-cache"
    r"|dscm|def-store-cache|allow-expensive-optimizations|warn-spills|warn-on-spills"
    r"|warn-lmem-usage|warn-on-local-memory-usage|Werror|warning-as-error|w|disable-warnings)"
    r"([= ]\w+)?)(?!\S))*\s*"
)
_PTXAS_DEBUG = re.compile(r"(?<!\S)--?(g|device-debug)\b")
# Each is the start of the names of the files that the compiler is to keep.
_KEPT = {"dump-ptx-path": "ptx", "dump-cubin-path": "cubin"}

_BRACES = re.compile(r"\{((?:'[^']*'|[^{}'])*)\}")
_OPTION = re.compile(r"([^\s=]+)(?:=('[^']*'(?!\S)|\S*))?")


class Pipeline:
    def __init__(self, text: str) -> None:
        """Raises Uncacheable for a pass or an option that is not known."""
        self.text = text
        self.target = "the default"
        self.libraries: list[str] = []
        self.toolkit = ""
        # For each kind of kept file, the start of its path.
        self.kept: dict[str, str] = {}
        self.has_line_info = False
        # Whether the code itself may hold the paths and lines of its source.
        self.is_debug = False
        for name in re.findall(r"[^\s(),]+", _BRACES.sub(" ", text)):
            if name not in _PASSES:
                raise _unknown(f"the pass {name}")
        # The pipeline without its paths and its target, as a list that `explain` can compare.
        self.options = " ".join(re.sub(r"([{}])", r" \1 ", self._rewritten(self._read)).split())

    def keeping_in(self, folder: str) -> str:
        """The text with another folder for the kept files, whose names then start with the kind."""

        def redirect(name: str, value: str, whole: str) -> str:
            return f"{name}='{folder}/{_KEPT[name]}'" if name in _KEPT and value else whole

        return self._rewritten(redirect)

    def _rewritten(self, rewrite: Callable[[str, str, str], str]) -> str:
        """`rewrite` gets each option's name, its value and its whole text."""

        def option(found: re.Match[str]) -> str:
            value = "true" if found[2] is None else found[2]
            is_quoted = len(value) > 1 and value[0] == value[-1] == "'"
            return rewrite(found[1], value[1:-1] if is_quoted else value, found[0])

        return _BRACES.sub(lambda found: f"{{{_OPTION.sub(option, found[1])}}}", self.text)

    def _read(self, name: str, value: str, whole: str) -> str:
        """Takes note of one option, and returns what of it goes into `options`."""
        if "'" in value or '"' in value:
            raise _unknown(f"the option {whole}")
        if name == "link-libraries":
            self.libraries += filter(None, value.split(","))
            return name if value else ""
        if name == "toolkitPath":
            self.toolkit = value
            return ""
        if name in _KEPT and value and _KEPT[name] not in self.kept:
            self.kept[_KEPT[name]] = value
            return name
        if name == "ptx-options" and _PTXAS_FLAGS.fullmatch(value):
            self.is_debug |= bool(_PTXAS_DEBUG.search(value))
            return whole
        is_plain = _PLAIN_OPTIONS.fullmatch(name) and re.fullmatch(r"\w+", value)
        if not is_plain and whole != "cubin-format=bin":
            raise _unknown(f"the option {whole}")
        if name == "cubin-chip":
            self.target = value
            return name
        self.has_line_info |= name == "preserve-line-info" and value != "false"
        self.is_debug |= name == "enable-assertions" and value != "false"
        return whole


def _unknown(what: str) -> Uncacheable:
    advice = f"CuTe DSL compiles without the cache: oncecache does not recognise {what}"
    return Uncacheable("cute.unknown_option", advice)
