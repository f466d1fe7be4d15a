"""The summary of a @triton.jit function, which is read from its source.

The functions that it calls and its constexpr arguments are fields of the key, with texts that show
their changes.
"""

import ast
from typing import Any

from ..summary import Summary, hidden, summarize


def of_kernel(source: Any) -> str:
    """`source` is what triton.compile was given. A file of IR has no summary. Never raises."""
    return summarize(_fill, source)


def _fill(summary: Summary, source: Any) -> None:
    function = source.fn
    summary.add_source(function.fn.__code__.co_filename, function.fn.__code__.co_firstlineno)
    tree = ast.parse(function.src)
    summary.add("wiring", hidden(ast.dump(tree)))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            summary.add("operator", ast.unparse(node.func).rpartition(".")[2])
        elif isinstance(node, ast.operator | ast.unaryop | ast.cmpop):
            summary.add("operator", type(node).__name__.lower())
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            summary.add_constant(node.value)
