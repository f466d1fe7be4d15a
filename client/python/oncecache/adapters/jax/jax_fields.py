"""Everything that JAX hashes for its own cache, as separate fields of the key.

A list kept here would miss whatever a later JAX adds. So JAX's cache_key.get() itself is run, with
a recorder in place of hashlib. That function logs the name of each item just after hashing it,
which marks where one field ends and the next begins. If it has an unknown parameter, or an expected
field is missing, the program is not cached.
"""

import copy
import functools
import types
from typing import Any

from . import cuda_tools, gpus
from .internals import cache_key, parameters, unrecognised

_KNOWN_PARAMETERS = {
    *("module", "devices", "compile_options", "backend"),
    # These keep their defaults, under which nothing is left out of the module.
    *("compression_algorithm", "ignore_callbacks", "ignore_custom_partitioning"),
}
_EXPECTED_FIELDS = {"computation", "compile_options", "XLA flags", "accelerator_config"}


class _Recorder:
    """Takes the place of a hash object, and keeps the bytes of each field."""

    def __init__(self) -> None:
        self.fields: dict[str, bytes] = {}
        self._pieces: list[bytes] = []

    def update(self, data: bytes) -> None:
        self._pieces.append(bytes(data))

    def end_field(self, _hash_object: object, name: str, _hash_function: object = None) -> None:
        self.fields[name] = self.fields.get(name, b"") + b"".join(self._pieces)
        self._pieces.clear()

    def digest(self) -> bytes:
        return b""


def record_jax_fields(
    backend: Any, module: Any, devices: Any, options: Any, on_one_device: bool
) -> dict[str, bytes]:
    on_cpu = backend.platform == "cpu"
    options = _without_needless_differences(options, on_cpu, on_one_device)
    fields = _record(module=module, devices=devices, compile_options=options, backend=backend)
    if missing := _EXPECTED_FIELDS - fields.keys():
        raise unrecognised(f"cache_key.get does not hash {', '.join(sorted(missing))}")
    # How JAX would compress its own cache files does not affect the executable.
    fields.pop("compression", None)
    if on_cpu:
        # The topology differs with the rank. The target field has the processor in its place.
        del fields["accelerator_config"]
    else:
        fields |= _accelerator_fields(backend, tuple(getattr(devices, "flat", devices)), fields)
    return fields


def _accelerator_fields(
    backend: Any, devices: tuple[Any, ...], recorded: dict[str, bytes]
) -> dict[str, bytes]:
    """All that may differ between the ranks of a job with like hosts is in accelerator_config."""
    bytecode = recorded["computation"]
    # JAX hashes the topology of the whole job, of which a program on one GPU uses only that GPU.
    properties = gpus.describe_properties(devices) if len(devices) == 1 else ""
    config = [
        properties or recorded["accelerator_config"].hex(),
        gpus.describe_memory(backend, devices),
        gpus.describe_host(devices, bytecode),
    ]
    fields = {"accelerator_config": "\n".join(config).encode()}
    if b"mosaic_gpu" in bytecode:
        fields["mosaic_gpu"] = cuda_tools.describe_mosaic().encode()
    return fields


def _record(**arguments: Any) -> dict[str, bytes]:
    get = cache_key.get
    if unknown := _unknown_parameters(get):
        raise unrecognised(f"cache_key.get takes {', '.join(unknown)}")
    recorder = _Recorder()
    # A copy of the function with globals of its own, so that JAX's module is left as it is.
    scope = get.__globals__ | {
        "hashlib": types.SimpleNamespace(sha256=lambda: recorder),
        "_log_cache_key_hash": recorder.end_field,
    }
    recording_get = types.FunctionType(get.__code__, scope, None, get.__defaults__, get.__closure__)
    recording_get.__kwdefaults__ = get.__kwdefaults__
    recorder.update(recording_get(**arguments).encode())
    recorder.end_field(recorder, "remainder")
    return recorder.fields


@functools.cache
def _unknown_parameters(get: types.FunctionType) -> list[str]:
    return sorted(set(parameters(get)) - _KNOWN_PARAMETERS)


def _without_needless_differences(options: Any, on_cpu: bool, on_one_device: bool) -> Any:
    options = copy.deepcopy(options)
    debug = options.executable_build_options.debug_options
    # JAX derives these paths from JAX_COMPILATION_CACHE_DIR, which may differ between workers.
    debug.xla_gpu_per_fusion_autotune_cache_dir = ""
    # Setting it would change the released keys for the CPU, as an empty path is serialized too.
    if not on_cpu:
        debug.xla_gpu_kernel_cache_file = ""
    if on_cpu and on_one_device:
        # Each load passes its own device, so the key need not have it. JAX does the same on GPU.
        options.device_assignment = gpus.first_device_only()
    return options
