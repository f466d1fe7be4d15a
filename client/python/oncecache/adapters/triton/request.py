"""The arguments of triton.compile, resolved as Triton resolves them, and the key that they make."""

import dataclasses
import os
import sys
from typing import Any

from ...key import Dump, Key
from ..core import Uncacheable
from . import settings, sources, toolchain

DUMP_LABEL = "stages"

_BACKENDS = ("cuda", "hip")
_ALWAYS_SHOWN = ("num_warps", "num_stages")


class Request:
    def __init__(self, src: Any, target: Any, options: Any, _env_vars: Any = None) -> None:
        """Raises Uncacheable if this compile cannot be cached."""
        compiler = sys.modules["triton.compiler.compiler"]
        settings.check_cacheable()
        self._target = target or compiler.driver.active.get_current_target()
        if self._target.backend not in _BACKENDS:
            raise Uncacheable("triton.other_backend")
        self._source = sources.IrFile(src) if isinstance(src, str) else sources.Function(src)
        self._backend = compiler.make_backend(self._target)
        self._options = self._backend.parse_options(dict(options or {}))
        self._variables = (
            compiler.get_cache_invalidating_env_vars() if _env_vars is None else _env_vars
        )
        if getattr(self._options, "instrumentation_mode", ""):
            raise Uncacheable("triton.custom_passes")
        if getattr(self._options, "ir_override", None) or self._has_override_folder():
            raise Uncacheable("triton.overridden")

    @property
    def binary_extension(self) -> str:
        return str(self._backend.binary_ext)

    def key(self) -> Key:
        source, options, knobs = self._source, self._options, settings.knobs()
        fields = {
            "compiler": toolchain.describe_compiler(self._target, source.is_gluon),
            "target": f"{self._target.backend} {options.arch}, warps of {self._target.warp_size}"
            f", device {self._target.arch}",
            "options": options.hash(),
            "environment": settings.describe(self._variables),
            "triton.rest": self._rest_of_own_key(),
            **source.fields(options.debug),
        }
        dump = Dump("all", os.path.abspath(knobs.cache.dump_dir))
        return Key(
            fields,
            name=source.name,
            descriptions={"options": self._describe_options()},
            dumps={DUMP_LABEL: dump} if knobs.compilation.dump_ir else {},
        )

    def check_unchanged(self, kernel: Any) -> None:
        if isinstance(self._source, sources.IrFile) and kernel.src.src != self._source.text:
            raise LookupError("its file changed during the compile")

    def _has_override_folder(self) -> bool:
        if not settings.knobs().compilation.override:
            return False
        if isinstance(self._source, sources.IrFile):
            return True
        cache = sys.modules["triton.runtime.cache"]
        return os.path.exists(cache.get_override_manager(self._source.hash()).cache_dir)

    def _rest_of_own_key(self) -> str:
        """Whatever a later Triton adds to its key: that key, less what other fields cover."""
        cache = sys.modules["triton.runtime.cache"]
        source, backend, options = self._source, self._backend, self._options
        rest = str(cache.get_cache_key(source, backend, options, {}))
        for known in (cache.triton_key(), source.hash(), backend.hash(), options.hash()):
            rest = rest.replace(known, "", 1)
        return rest

    def _describe_options(self) -> str:
        """The options that a caller is likely to have set. The others follow from the target."""
        return " ".join(
            f"{field.name}={value}"
            for field in dataclasses.fields(self._options)
            if isinstance(value := getattr(self._options, field.name), int | str)
            and (value != field.default or field.name in _ALWAYS_SHOWN)
            and field.name != "arch"
        )
