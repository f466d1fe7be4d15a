"""Finds out whether each adapter really engages in this Python, for `oncecache doctor`.

Run `python -m oncecache.probe` in the environment that `oncecache run` gives a job. It prints a
line of JSON for each framework. Each framework gets a child process without a GPU, in which the
client is replaced by a fake. The child starts a tiny compile as a job would, and exits as soon as
the adapter fetches a key or bypasses the cache. So nothing is compiled, and the daemon gets no
request.
"""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, NoReturn

from . import _messages
from ._library import KEY_SIZE, Error, library
from .adapters import core, timing

# Importing torch from a cold network folder takes minutes.
_TIMEOUT = 300
_MARK = "oncecache verdict: "

_RUN_AGAIN = "start the job with `oncecache run`, and let it keep the PYTHONPATH that it is given"
_UNRECOGNISED = "use a version that docs/{page}.md lists, or a later oncecache"

# The names of a framework's page and of its distribution, where they are not its module's.
_PAGES = {"cutlass": "cute"}
_DISTRIBUTIONS = {"cutlass": "nvidia-cutlass-dsl"}

# For each uncached reason: the problem in words, and how to fix it.
_FIXES = {
    "jax.cache_disabled": ("its compilation cache is off", "unset JAX_ENABLE_COMPILATION_CACHE"),
    "jax.pgle": ("PGLE is on", "unset JAX_ENABLE_PGLE and JAX_COMPILATION_CACHE_EXPECT_PGLE"),
    "triton.own_manager": ("it has another cache manager", "unset TRITON_CACHE_MANAGER"),
    "triton.always_compile": ("it always compiles", "unset TRITON_ALWAYS_COMPILE"),
    "inductor.cache_disabled": (
        "its caches are off",
        "unset TORCHINDUCTOR_FORCE_DISABLE_CACHES, TORCH_COMPILE_FORCE_DISABLE_CACHES and "
        "TORCHINDUCTOR_FX_GRAPH_CACHE",
    ),
    "inductor.own_remote_cache": (
        "it has a remote cache of its own",
        "unset TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE and TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
    ),
    "tensorflow.own_cache": (
        "it has a persistent cache of its own",
        "take --tf_xla_persistent_cache_directory out of TF_XLA_FLAGS",
    ),
    "inductor.debug_dumps": ("it dumps real tensors", "unset TORCH_COMPILE_DEBUG_SAVE_REAL"),
    "cute.diagnostics": (
        "it is asked for diagnostics",
        "unset CUTE_DSL_DEBUG, CUTE_DSL_WARNINGS_AS_ERRORS and CUTE_DSL_COMPILER_OPT",
    ),
}

# Variables under which a framework does not look for our hook, or does not compile at all.
_SWITCHES = {
    "triton": {"TRITON_BACKENDS_IN_TREE": "1", "TRITON_INTERPRET": "1"},
    "torch": {
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHDYNAMO_DISABLE": "1",
        "TORCH_COMPILE_DISABLE": "1",
    },
    "cutlass": {"CUTE_DSL_DRYRUN": "1"},
}


def main() -> None:
    with ThreadPoolExecutor() as pool:
        for line in pool.map(_probe, _TRIALS):
            print(json.dumps(line), flush=True)


def _probe(framework: str) -> dict[str, object]:
    if not _is_installed(framework):
        version, problem, advice = None, "it is not installed", ""
    else:
        version, (problem, advice) = _version(framework), _verdict(framework)
    return {
        "framework": framework,
        "version": version,
        "engaged": not problem,
        "problem": problem,
        "advice": advice,
    }


def _is_installed(framework: str) -> bool:
    spec = importlib.util.find_spec(framework)
    if spec and framework == "cutlass":
        # A checkout of CUTLASS has that name too, and so has its older Python interface.
        folders = spec.submodule_search_locations or []
        return any(os.path.isdir(os.path.join(folder, "base_dsl")) for folder in folders)
    return spec is not None


def _version(framework: str) -> str:
    # Triton also comes as pytorch-triton, triton-rocm and the like.
    for name in [
        _DISTRIBUTIONS.get(framework, framework),
        f"pytorch-{framework}",
        f"{framework}-rocm",
        f"{framework}-cpu",
    ]:
        for distribution in importlib.metadata.distributions(name=name):
            return distribution.version
    return "unknown"


def _verdict(framework: str) -> tuple[str, str]:
    for name, value in _SWITCHES.get(framework, {}).items():
        if os.environ.get(name) == value:
            return f"{name} is {value}", f"unset {name}"
    with tempfile.TemporaryDirectory(prefix="oncecache-probe-") as folder:
        environment = os.environ | {
            **{f"{kind}_VISIBLE_DEVICES": "" for kind in ("CUDA", "HIP", "ROCR")},
            **dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder),
            **dict.fromkeys(("CUTE_DSL_CACHE_DIR", "CUTE_DSL_DUMP_DIR"), folder),
            "CUTE_DSL_ARCH": "sm_90a",
            "JAX_PLATFORMS": "cpu",
            "NO_GCE_CHECK": "true",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_VEC_ISA_OK": "0",
        }
        start = f"from oncecache.probe import trial; trial({framework!r}, {folder!r})"
        try:
            done = subprocess.run(
                [sys.executable, "-c", start],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return f"a trial did not end in {_TIMEOUT} s", f"see whether `import {framework}` ends"
    _, mark, verdict = done.stdout.decode(errors="replace").rpartition(_MARK)
    if mark:
        problem, advice = json.loads(verdict.splitlines()[0])
        return problem, advice
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (
        f"a trial ended with status {done.returncode}: {last_line}",
        f"fix {framework} itself, which seems to fail without the cache too",
    )


# ---- In the process of one framework ----


def trial(framework: str, folder: str) -> NoReturn:
    try:
        library()
    except Error as error:
        _end(str(error), "install oncecache again, or set ONCECACHE_LIBRARY")
    # Dumps with relative paths must go to the temporary folder, and relative entries of sys.path
    # must survive the chdir.
    sys.path[:] = map(os.path.abspath, sys.path)
    os.chdir(folder)
    page = _PAGES.get(framework, framework)

    def on_warning(message: str) -> None:
        _end(message, _UNRECOGNISED.format(page=page))

    def on_uncacheable(uncacheable: core.Uncacheable) -> None:
        if uncacheable.reason.endswith(".unrecognised"):
            on_warning(uncacheable.advice)
        usual = (
            uncacheable.advice or uncacheable.reason,
            f"see {uncacheable.reason} in docs/{page}.md",
        )
        _end(*_FIXES.get(uncacheable.reason, usual))

    vars(_messages).update(say=on_warning)
    vars(core).update(count_uncached=on_uncacheable, client=_Cache)
    vars(timing).update(client=_Cache)
    _TRIALS[framework]()
    _end("it compiled without asking the cache", _UNRECOGNISED.format(page=page))


class _Cache:
    """Takes the place of the Client."""

    def file_digest(self, path: object) -> bytes:
        return bytes(KEY_SIZE)

    def lookup(self, key: object) -> None:
        return None

    def scope(self) -> str:
        return ""

    def is_traced(self) -> bool:
        return False

    def note_time(self, *times: object) -> None:
        pass

    def fetch_and_load(self, key: object, load: object, **options: object) -> NoReturn:
        _end("", "")


def _end(problem: str, advice: str) -> NoReturn:
    """Prints the verdict and exits at once. The framework would catch an exception, and compile."""
    # CuTe DSL replaces sys.stdout during a compile.
    print(f"\n{_MARK}{json.dumps([problem, advice])}", file=sys.__stdout__, flush=True)
    os._exit(0)


def _require_hook(function: Any) -> None:
    while function is not None:
        if function.__globals__["__name__"].startswith("oncecache."):
            return
        function = getattr(function, "__wrapped__", None)
    _end("it does not find the cache's hook", _RUN_AGAIN)


def _try_jax() -> None:
    jax = import_module("jax")
    jax.devices()
    _require_hook(import_module("jax._src.compiler").compile_or_get_cached)
    jax.jit(_increment).lower(1.0).compile()


def _try_triton() -> None:
    triton = import_module("triton")
    _require_hook(triton.compile)
    backends = import_module("triton.backends")
    target = ("cuda", 90, 32) if "nvidia" in backends.backends else ("hip", "gfx942", 64)
    source = triton.compiler.ASTSource(triton.jit(_nothing), {})
    triton.compile(source, target=backends.compiler.GPUTarget(*target))


def _try_torch() -> None:
    torch = import_module("torch")
    _require_hook(import_module("torch._inductor.compile_fx")._compile_fx_inner)
    torch.compile(_increment)(torch.zeros(1))


def _try_cutlass() -> None:
    cute = import_module("cutlass.cute")
    _require_hook(import_module("cutlass.base_dsl.compiler").Compiler.compile)
    cute.compile(cute.jit(preprocess=False)(_nothing))


def _try_tensorflow() -> None:
    tensorflow = import_module("tensorflow")
    adapter = sys.modules.get("oncecache.adapters.tensorflow")
    if adapter is None:
        _end("it does not find the cache's hook", _RUN_AGAIN)

    def on_compile(reason: str) -> None:
        if reason:
            core.count_uncached(core.Uncacheable(reason))
        _end("", "")

    adapter.observe(on_compile)
    tensorflow.function(_increment, jit_compile=True, autograph=False)(tensorflow.zeros(1))


def _increment(x: Any) -> Any:
    return x + 1


def _nothing() -> None:
    pass


_TRIALS: dict[str, Callable[[], None]] = {
    "jax": _try_jax,
    "triton": _try_triton,
    "torch": _try_torch,
    "cutlass": _try_cutlass,
    "tensorflow": _try_tensorflow,
}

if __name__ == "__main__":
    main()
