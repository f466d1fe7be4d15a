"""What a Python function's bytecode reads and imports."""

import dis
from collections.abc import Iterator
from types import CodeType

_READS_OF_A_NAME = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
_READS_OF_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")

# `a.b.c`, as ("a", "b", "c").
Names = tuple[str, ...]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def reads(code: CodeType) -> Iterator[Names]:
    """Each `a.b.c` in which `a` is not a local variable, without the `a.b` and `a` inside it."""
    names: Names = ()
    for instruction in _instructions(code):
        if names and instruction.opname in _READS_OF_AN_ATTRIBUTE:
            names += (instruction.argval,)
        else:
            if names:
                yield names
            names = (instruction.argval,) if instruction.opname in _READS_OF_A_NAME else ()


def imports(code: CodeType) -> Iterator[str]:
    """The dotted name of each thing that an import statement binds. A relative one has its dots."""
    instructions = _instructions(code)
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (each.argval for each in instructions[index - 2 : index])
            module = "." * level + instruction.argval
            # `import a.b` binds `a`, and so gives access to all of it.
            binds_alias = instructions[index + 1].opname == "IMPORT_FROM"
            if members:
                yield from (f"{module}.{member}" for member in members)
            else:
                yield module if binds_alias else module.partition(".")[0]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
