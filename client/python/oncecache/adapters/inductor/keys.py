"""Keys for graphs and for AOTAutograd's results: torch's own key, and what that leaves out.

Torch lists what it has hashed for a graph in "debug lines". AOTAutograd stores those with its
result, and passes them back when it loads the graph, at which time the graph itself is not known.
So the fields that need the graph are computed once, and travel as further lines.
"""

import contextlib
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ...key import Key
from ..values import digest
from . import builtin_data, environment, graph_state, ranks, registrations

_LINE = re.compile(r"\[(?P<digest>\w*)\] (?P<item>\w+)(?:\[(?P<part>.*?)\])?: (?P<text>.*)", re.S)
_OPERATOR = re.compile(r"torch\.ops\.\w+\.(\w+)")

# Torch's key covers these. They are fields so that `oncecache explain` can say which one changed.
_FIELD_OF_ITEM = {"gm": "graph", "example_inputs": "inputs", "inductor_config": "config"}
# The item of our own lines. Their part is the field's name.
_OURS = "oncecache"
_EXAMPLES = "oncecache_examples"
_DESCRIPTION_MAX = 1000

# What a program can change between the compile of a forward graph and that of its backward graph.
_SETTINGS = ("inductor_config", "deterministic_algorithms_settings", "cuda_matmul_settings")
_OUR_SETTINGS = ("registrations", "builtin_data", "backends")


def lines_for_graph(gm: Any, inputs: Sequence[Any]) -> list[str]:
    """Raises Undescribable."""
    fields = {
        **_fields_of_both_stages(gm),
        "donated_buffers": graph_state.describe_donated_buffers(),
        "aliasing": graph_state.describe_aliasing(inputs, graph_state.reads_offsets(gm)),
    }
    lines = [line_for(name, text) for name, text in fields.items()]
    return [*lines, f"[{graph_state.describe_examples(inputs)}] {_EXAMPLES}: "]


def line_for(field: str, text: str) -> str:
    return f"[{digest(text)}] {_OURS}[{field}]: {text[:_DESCRIPTION_MAX]}"


def for_graph(
    own_key: str, lines: list[str], inputs: Sequence[Any], is_backward: bool, rank: str = ""
) -> Key | None:
    """None if `lines` lacks those of lines_for_graph(). `rank` narrows the key to one rank."""
    ours = _lines_of(lines, _OURS)
    if not ours:
        return None
    fields = {"unit": own_key, **{line["part"]: line["digest"] for line in ours}}
    fields |= {field: _digests(lines, item) for item, field in _FIELD_OF_ITEM.items()}
    fields |= environment.fields() | ({"rank": rank} if rank else {})
    operators = [n for line in _lines_of(lines, "gm") for n in _OPERATOR.findall(line["text"])]
    descriptions = {
        "unit": own_key[:12],
        "graph": " ".join(dict.fromkeys(operators)),
        "inputs": " ".join(dict.fromkeys(map(_describe_input, inputs))),
        "config": _describe_config(),
        **{line["part"]: line["text"] for line in ours},
    }
    name = f"{_function_name()} backward" if is_backward else _function_name()
    return Key(fields, name=name, descriptions=descriptions)


def for_autograd(
    own_key: str, gm: Any, inputs: Sequence[Any], decompositions: Any, callbacks: Iterable[Any]
) -> Key:
    """Raises Undescribable."""
    fields = {
        "unit": own_key,
        **_fields_of_both_stages(gm),
        **environment.fields(),
        "traced_code": registrations.describe_for_tracing([decompositions, *callbacks]),
        "decompositions": registrations.describe_operator_table(decompositions),
        "aliasing": graph_state.describe_aliasing(inputs, with_offsets=True),
        "views": graph_state.describe_views(inputs),
        "modes": environment.describe_modes(),
    }
    return Key(fields, name=f".autograd {_function_name()}")


def settings_in(lines: list[str]) -> list[str]:
    """Equal for two graphs if the program changed no setting between their compiles."""
    ours = [line["digest"] for line in _lines_of(lines, _OURS) if line["part"] in _OUR_SETTINGS]
    return [*ours, *(_digests(lines, item) for item in _SETTINGS)]


def examples_in(lines: list[str]) -> str:
    return _digests(lines, _EXAMPLES)


def code_in(lines: list[str]) -> str:
    """The graph's own code, without the comments that point to the program's source."""
    code = "".join(line["text"] for line in _lines_of(lines, "gm"))
    return re.sub(r"(?m)^\s*#.*\n", "", code)


def fields_in(lines: list[str]) -> list[str]:
    """Our fields of a graph, as text that can be compared."""
    return [line[0] for line in _lines_of(lines, _OURS)]


def _fields_of_both_stages(gm: Any) -> dict[str, str]:
    """A result of AOTAutograd's names its graphs, so its key must have what theirs have."""
    lowerings = sys.modules["torch._inductor.lowering"].lowerings
    custom_operators = graph_state.custom_operators(gm)
    return {
        "registrations": registrations.describe_for_graph(custom_operators),
        "builtin_data": builtin_data.describe_changes(custom_operators),
        "lowerings": registrations.describe_operator_table(lowerings),
        "custom_operators": graph_state.describe_custom_code(gm),
        "metadata": graph_state.describe_metadata(gm),
        "sizes": graph_state.describe_sizes(),
        "groups": ranks.describe_groups(graph_state.nodes_of(gm)) or "none",
        "backends": environment.describe_backends(),
        "settings": digest(environment.describe_settings()),
    }


def _lines_of(lines: list[str], item: str) -> list[re.Match[str]]:
    matches = (_LINE.match(line) for line in lines if f"] {item}" in line[:128])
    return [line for line in matches if line and line["item"] == item]


def _digests(lines: list[str], item: str) -> str:
    return " ".join(line["digest"] for line in _lines_of(lines, item))


def _describe_input(value: Any) -> str:
    if not isinstance(value, sys.modules["torch"].Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"


def _describe_config() -> str:
    """The settings that are not at their defaults."""
    with contextlib.suppress(Exception):
        config = sys.modules["torch._inductor.config"]
        lines = config.codegen_config().replace(f"{config.__name__}.", "").splitlines()
        return " ".join(line.replace(" = ", "=") for line in lines if " = " in line) or "defaults"
    return ""


def _function_name() -> str:
    context = sys.modules["torch._guards"].TracingContext.try_get()
    traced = getattr(context, "traced_code", None)
    return str(traced[0].co_name) if traced else "graph"
