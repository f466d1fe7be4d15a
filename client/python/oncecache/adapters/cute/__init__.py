"""The adapter for CuTe DSL, and so for FlashAttention 4. See docs/cute.md.

CuTe DSL traces Python to an MLIR module, and runs a pass pipeline that turns it into a module of
host IR with the cubin inside. That pipeline is what is cached. Tracing runs in every process, so no
Python has to be keyed, and so does the JIT for the host code, so the processor does not either.
"""

from .compiles import attach

__all__ = ["attach"]
