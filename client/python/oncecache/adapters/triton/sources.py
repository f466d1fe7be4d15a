"""What is compiled: a @triton.jit function with all that it reads, or a file of IR.

Triton's own hash has the text of the function and of those that it calls. It misses a global that
is not a constexpr (a dtype), any attribute of a module or class, a function inside a tuple, and
which builtin a name stands for. It also takes 1 and "1" for the same constant.
"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from ..core import Uncacheable
from ..values import Undescribable
from .values import KernelValues


class _Specialization(NamedTuple):
    constants: dict[str, Any]
    signature: dict[str, Any]


class IrFile:
    is_gluon = False

    def __init__(self, path: str) -> None:
        self.name, self.text = Path(path).name, Path(path).read_text()

    def hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def fields(self, debug: bool) -> dict[str, str]:
        return {"unit": f"{Path(self.name).suffix} {self.hash()}"}


class Function:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.name = str(source.name)
        self.is_gluon = bool(source.language.name == "GLUON")

    def hash(self) -> str:
        return str(self._source.hash())

    def fields(self, debug: bool) -> dict[str, str]:
        try:
            return self._fields(debug)
        except Undescribable as cause:
            advice = f"the kernel {self.name} is not cached: {cause}"
            raise Uncacheable(f"triton.{cause.kind}", advice) from None

    def _fields(self, debug: bool) -> dict[str, str]:
        source, function, values = self._source, self._source.fn, KernelValues()
        constants = {
            ".".join([function.arg_names[path[0]], *map(str, path[1:])]): value
            for path, value in source.constants.items()
        }
        return {
            "unit": f"{values.describe(function)} as {self._symbol()}, {source.language.name}",
            "signature": " ".join(f"{name}:{kind}" for name, kind in source.signature.items()),
            "constants": " ".join(
                f"{n}={values.describe(constants[n])}" for n in sorted(constants)
            ),
            "attributes": str(source.attrs),
            "globals": " ".join(values.globals),
            "builtins": " ".join(values.builtins),
            # A failed device assertion prints these paths. Those of Inductor's kernels are left
            # out, as they differ by rank and folder and mean nothing to the user.
            "locations": " ".join(values.files) if debug else "",
            "triton.source": self.hash(),
        }

    def _symbol(self) -> str:
        """The kernel's name in its binary, which `@triton.jit(repr=...)` chooses."""
        function = self._source.fn
        leaves = {path[0]: v for path, v in self._source.constants.items() if len(path) == 1}
        constants = {function.arg_names[index]: value for index, value in leaves.items()}
        name = function.repr(_Specialization(constants, self._source.signature))
        return str(name).rpartition(".")[2]
