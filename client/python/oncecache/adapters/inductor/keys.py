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

from ..values import digest
from . import builtin_data, environment, gpus, graph_state, names, ranks, registrations
from .narrowing import HOST, RANK, Keys

_LINE = re.compile(r"\[(?P<digest>\w*)\] (?P<item>\w+)(?:\[(?P<part>.*?)\])?: (?P<text>.*)", re.S)
_OPERATOR = re.compile(r"torch\.ops\.\w+\.(\w+)")

# Torch's key covers these. They are fields so that `oncecache explain` can say which one changed.
_FIELD_OF_ITEM = {"gm": "graph", "example_inputs": "inputs", "inductor_config": "config"}
# The item of our own lines. Their part is the field's name.
_OURS = "oncecache"
_EXAMPLES = "oncecache_examples"
_DESCRIPTION_MAX = 1000
_ANY_HOST = "any"
# The fields whose items have spaces between them, and all that may be long.
_SPACED_FIELDS = ("backends", "modes", "environment")
_LONG_FIELDS = (*_SPACED_FIELDS, "triton", "devices", "registrations", "builtin_data", "sizes")

# What a program can change between the compile of a forward graph and that of its backward graph.
_SETTINGS = ("inductor_config", "deterministic_algorithms_settings", "cuda_matmul_settings")
_OUR_SETTINGS = ("registrations", "builtin_data", "backends")


def lines_for_graph(gm: Any, inputs: Sequence[Any]) -> list[str]:
    """Raises Undescribable."""
    fields = {
        **_fields_of_both_stages(gm, inputs),
        "donated_buffers": graph_state.describe_donated_buffers(),
        "aliasing": graph_state.describe_aliasing(inputs, graph_state.reads_offsets(gm)),
    }
    lines = [line_for(name, text) for name, text in fields.items()]
    return [*lines, f"[{graph_state.describe_examples(inputs)}] {_EXAMPLES}: "]


def line_for(field: str, text: str) -> str:
    return f"[{digest(text)}] {_OURS}[{field}]: {text[:_DESCRIPTION_MAX]}"


def for_graph(
    own_key: str, lines: list[str], inputs: Sequence[Any], is_backward: bool
) -> Keys | None:
    """None if `lines` lacks those of lines_for_graph()."""
    ours = _lines_of(lines, _OURS)
    if not ours:
        return None
    fields = {"unit": own_key, **{line["part"]: line["digest"] for line in ours}}
    fields |= {field: _digests(lines, item) for item, field in _FIELD_OF_ITEM.items()}
    fields |= environment.fields()
    omitted = {HOST: environment.host_fields()}
    if rank := ranks.describe_rank():
        omitted[RANK] = {"rank": rank}
    operators = [n for line in _lines_of(lines, "gm") for n in _OPERATOR.findall(line["text"])]
    descriptions = {
        **_describe_long_fields(fields),
        "unit": own_key[:12],
        "graph": " ".join(dict.fromkeys(operators)),
        "inputs": " ".join(dict.fromkeys(map(describe_input, inputs))),
        "config": _describe_config(),
        **{line["part"]: _as_list(line["part"], line["text"]) for line in ours},
    }
    keys = Keys(fields, omitted, names.of_graph(is_backward), descriptions, debug_lines=lines)
    return keys if leaves_out_host(lines) else keys.narrowed(HOST)


def for_autograd(
    own_key: str, gm: Any, inputs: Sequence[Any], decompositions: Any, callbacks: Iterable[Any]
) -> Keys:
    """Raises Undescribable."""
    fields = {
        "unit": own_key,
        **_fields_of_both_stages(gm, inputs),
        **environment.fields(),
        "traced_code": registrations.describe_for_tracing([decompositions, *callbacks]),
        "decompositions": registrations.describe_operator_table(decompositions),
        "aliasing": graph_state.describe_aliasing(inputs, with_offsets=True),
        "views": graph_state.describe_views(inputs),
        "modes": environment.describe_modes(),
    }
    omitted = {HOST: environment.host_fields()}
    keys = Keys(fields, omitted, names.of_autograd_result(), _describe_long_fields(fields))
    is_for_any_host = fields["hosts"] == _ANY_HOST and fields["traced_code"] == "none"
    return keys if is_for_any_host else keys.narrowed(HOST)


def leaves_out_host(lines: list[str]) -> bool:
    """Whether the graph was not seen to need the host before it was lowered."""
    return any(
        (line["part"], line["text"]) == ("hosts", _ANY_HOST) for line in _lines_of(lines, _OURS)
    )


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


def other_items_in(lines: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The text and digest of what torch has hashed for a graph, and no field of ours shows."""
    shown = (*_FIELD_OF_ITEM, _OURS, _EXAMPLES)
    return {
        ".".join(filter(None, line.group("item", "part"))): (line["text"], line["digest"])
        for line in map(_LINE.match, lines)
        if line and line["item"] not in shown
    }


def _fields_of_both_stages(gm: Any, inputs: Sequence[Any]) -> dict[str, str]:
    """A result of AOTAutograd's names its graphs, so its key must have what theirs have."""
    lowerings = sys.modules["torch._inductor.lowering"].lowerings
    custom_operators = graph_state.custom_operators(gm)
    registered = registrations.describe_for_graph(custom_operators)
    devices = gpus.devices_of(gm, inputs)
    # The program's code may ask torch's compiler about the host, and write the answer anywhere.
    is_for_any_host = gpus.are_only_gpus(devices) and registered == "none"
    return {
        "devices": gpus.describe_devices(devices),
        "hosts": _ANY_HOST if is_for_any_host else "of this kind",
        "registrations": registered,
        "builtin_data": builtin_data.describe_changes(custom_operators),
        "lowerings": registrations.describe_operator_table(lowerings),
        "custom_operators": graph_state.describe_custom_code(gm),
        "metadata": graph_state.describe_metadata(gm),
        "sizes": graph_state.describe_sizes(inputs),
        "groups": ranks.describe_groups(graph_state.nodes_of(gm)) or "none",
        "backends": environment.describe_backends(),
        "settings": digest(environment.describe_settings()),
    }


def _lines_of(lines: list[str], item: str) -> list[re.Match[str]]:
    matches = (_LINE.match(line) for line in lines if f"] {item}" in line[:128])
    return [line for line in matches if line and line["item"] == item]


def _digests(lines: list[str], item: str) -> str:
    return " ".join(line["digest"] for line in _lines_of(lines, item))


def describe_input(value: Any) -> str:
    if not isinstance(value, sys.modules["torch"].Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"


def _describe_long_fields(fields: dict[str, str]) -> dict[str, str]:
    """A field's own text is cut at 200 bytes, which may be before the part that changed."""
    return {name: _as_list(name, fields[name]) for name in _LONG_FIELDS if name in fields}


def _as_list(field: str, text: str) -> str:
    """`explain` splits a text at its spaces only if no comma has a space after it."""
    return text.replace(", ", ",") if field in _SPACED_FIELDS else text


def _describe_config() -> str:
    """The settings that are not at their defaults."""
    with contextlib.suppress(Exception):
        config = sys.modules["torch._inductor.config"]
        lines = config.codegen_config().replace(f"{config.__name__}.", "").splitlines()
        return " ".join(line.replace(" = ", "=") for line in lines if " = " in line) or "defaults"
    return ""
