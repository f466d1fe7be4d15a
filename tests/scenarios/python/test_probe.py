"""`python -m oncecache.probe` says whether each adapter engages, and touches nothing."""

import importlib.metadata
import json
import sys

import pytest

from python_children import under_run
from torch_children import needing

PROBE = [sys.executable, "-m", "oncecache.probe"]
FRAMEWORKS = ["jax", "triton", "torch", "cutlass", "tensorflow"]


def verdicts(done):
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["framework"] for line in lines] == FRAMEWORKS
    return {line.pop("framework"): line for line in lines}


def probe(host, framework, env=None, in_job=True):
    """Probes one framework. The others are hidden, because importing them is slow."""
    others = [name for name in FRAMEWORKS if name != framework]
    hiding = f"import sys; sys.modules.update(dict.fromkeys({others}))"
    command = [sys.executable, "-c", f"{hiding}; import oncecache.probe as probe; probe.main()"]
    done = host.run(*(under_run(host, *command) if in_job else command), env=env)
    return verdicts(done)[framework]


def case(framework, *values):
    marks = needing(framework)
    return pytest.param(
        framework, *values, marks=[pytest.mark.jax, marks[1]] if framework == "jax" else marks
    )


# CuTe DSL and TensorFlow have their cases in their own folders.
EACH = [case(framework) for framework in ("jax", "triton", "torch")]


def test_a_python_without_frameworks(host, daemon):
    (host.folder / "cutlass").mkdir()  # As a checkout of the C++ library would be.
    found = verdicts(host.run(*under_run(host, sys.executable, "-S", *PROBE[1:])))
    absent = {"version": None, "engaged": False, "problem": "it is not installed", "advice": ""}
    assert list(found.values()) == [absent] * len(FRAMEWORKS)


@pytest.mark.parametrize("framework", EACH)
def test_engaged_and_leaves_no_entry_or_file(host, daemon, framework):
    (host.folder / "home").mkdir()
    found = probe(host, framework, env=dict.fromkeys(("HOME", "TMPDIR"), host.folder / "home"))
    version = importlib.metadata.version(framework)
    assert found == {"version": version, "engaged": True, "problem": "", "advice": ""}
    daemon.expect(misses=0, entries=0)
    assert [path for path in (host.folder / "home").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("framework", EACH)
def test_outside_a_job(host, framework):
    found = probe(host, framework, env={"PYTHONPATH": host.build.python_path}, in_job=False)
    assert not found["engaged"]
    assert "oncecache run" in found["advice"]


@pytest.mark.parametrize(
    ("framework", "variable", "value"),
    [
        # JAX's variable is in test_doctor.py, whose command runs this probe.
        case("triton", "TRITON_ALWAYS_COMPILE", "1"),
        case("triton", "TRITON_BACKENDS_IN_TREE", "1"),
        case("torch", "TORCHINDUCTOR_FX_GRAPH_CACHE", "0"),
        case("triton", "ONCECACHE_LIBRARY", "missing.so"),
    ],
)
def test_the_advice_names_the_variable(host, daemon, framework, variable, value):
    found = probe(host, framework, env={variable: value})
    assert not found["engaged"]
    assert variable in found["advice"]
    assert daemon.stats()["uncached"] == {}


def test_a_framework_that_cannot_be_imported(host, daemon):
    host.write("triton.py", "raise ImportError('no libtriton')")
    found = probe(host, "triton")
    assert not found["engaged"]
    assert "no libtriton" in found["problem"]
