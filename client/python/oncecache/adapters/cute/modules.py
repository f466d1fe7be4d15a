"""Prints, serializes and replaces the MLIR modules of CuTe DSL."""

import io
import re
import sys
from typing import Any

# The file of a location, in the text that with_locations() gives.
SOURCE_PATH = re.compile(r'"([^"\n]*)"(?=:\d+:\d+)')
_HOST_FUNCTION = re.compile(r'^  "func\.func".*\bsym_name = "(?:cutlass_)?([^"]{1,60})', re.M)


def text(module: Any) -> str:
    """Without locations. In the generic form, since an operation's own may leave things out."""
    return str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=False))


def name_in(text: str) -> str:
    found = _HOST_FUNCTION.search(text)
    return found[1].strip("_") if found else "cute"


def with_locations(module: Any) -> str:
    return str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True))


def readable(module: Any) -> str:
    return str(module.operation.get_asm(enable_debug_info=True))


def bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def parse(content: bytes, context: Any) -> Any:
    # MLIR would take anything else for text, and no bytes at all for an empty module.
    if not content.startswith(b"ML\xefR"):
        raise ValueError("it is not MLIR bytecode")
    return sys.modules["cutlass._mlir.ir"].Module.parse(content, context=context)


def replace_contents(module: Any, source: Any) -> None:
    """Moves all that `source` holds into `module`, since callers go on with the object they had."""
    if source is module:
        return
    for operation in list(module.body.operations):
        operation.erase()
    for operation in list(source.body.operations):
        module.body.append(operation)
    attributes = module.operation.attributes
    for name in _names(attributes):
        del attributes[name]
    for name in _names(source.operation.attributes):
        attributes[name] = source.operation.attributes[name]


def _names(attributes: Any) -> list[str]:
    return [attributes[index].name for index in range(len(attributes))]
