"""What `run` says of a torch job: its trace, its uncached graphs, and what its hits saved."""

import json
import shutil

import pytest

from python_children import our_lines
from torch_children import needing
from wire import PUBLISH, PUBLISHED, Wire, part, publish

pytestmark = needing("torch", "triton")
HOUR = 3600 * 10**9


def train():
    import torch

    def wave(x):
        return x.sin().sum()

    torch.compile(wave)(torch.rand(8, requires_grad=True)).backward()


def rows_of(host):
    """The names of the spans of the only worker, by the name of their row."""
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    [job] = [event["pid"] for event in events if event.get("cat") == "running"]
    events = [event for event in events if event["pid"] != job]
    assert len({event["pid"] for event in events}) == 1
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    rows = {}
    for span in (event for event in events if event["ph"] == "X"):
        rows.setdefault(names[span["tid"]], []).append(span["name"])
    return rows


def test_trace_shows_tracing_and_probing_with_the_compilers_under_their_worker(
    host, daemon, torch_jobs
):
    options = {"flags": ["--trace=t"], "fork": False, "env": {"TORCHINDUCTOR_VEC_ISA_OK": None}}
    torch_jobs.run(train, **options)
    cold = rows_of(host)
    assert cold["compiling"] == ["compiling train.wave", "compiling train.wave-backward"]
    assert "helpers: compiling" in cold
    # The result of the tracing knows what it took, which is not the time of its graphs.
    [traced] = [e for e in daemon.json("ls") if e["name"].startswith(".autograd")]
    assert traced["compile_ns"] > 0

    daemon.cli("stats", "--zero")
    # Torch keeps its precompiled header here, and some versions would find it again.
    shutil.rmtree(host.folder / "tmp")
    (host.folder / "tmp").mkdir()
    torch_jobs.run(train, **options)
    warm = rows_of(host)
    assert warm["loading"] == ["loading train.wave", "loading train.wave-backward"]
    assert warm["tracing"][-1] == "tracing train.wave (AOTAutograd)"
    assert warm["tracing"][0].endswith("wave (Dynamo)")
    assert warm["probing"][0] == "probing vector instructions"
    assert len(warm["helpers: loading"]) == len(cold["helpers: compiling"])
    assert not {"compiling", "helpers: compiling"} & warm.keys()
    # What the adapter patches for a trace changes no key.
    torch_jobs.run(train, **options | {"flags": ["--require-hits"]})


@pytest.mark.parametrize("threshold", ["0", "1h"])
def test_graph_that_is_not_cached_is_named_in_one_line_with_its_cause(
    daemon, torch_jobs, threshold
):
    env = {"ONCECACHE_SLOW_COMPILE": threshold}

    def unchecked():
        import torch
        import torch_cases

        torch._inductor.config.unsafe_skip_cache_dynamic_shape_guards = True
        torch.compile(torch_cases.product)(torch.rand(4, 8), torch.rand(8, 8))

    [line] = our_lines(torch_jobs.run(unchecked, env=env).stderr)
    assert "guards" in line
    assert ("product is not cached (inductor.unchecked_guards)" in line) == (threshold == "0")
    [program] = daemon.json("stats")["uncached_programs"]
    assert (program["name"], program["reason"]) == ("product", "inductor.unchecked_guards")


def test_cpp_that_a_kept_folder_has_counts_as_work_spared(host, daemon, torch_jobs):
    def wave():
        import torch

        torch.compile(lambda x: x.sin())(torch.rand(8))

    torch_jobs.run(wave, folder="kept", fork=False)
    # As if the graph had waited for its C++ for an hour.
    [graph] = [e for e in daemon.json("ls") if e["name"].startswith("wave")]
    daemon.cli("get", graph["key"], "-o", "graph")
    daemon.cli("rm", graph["key"])
    content = (host.folder / "graph").read_bytes()
    request = publish(bytes.fromhex(graph["key"]), part("executable", len(content)))
    request[PUBLISH] |= {3: HOUR, 10: 1}
    with Wire(daemon.socket) as client:
        assert client.call(request, content)[0] == PUBLISHED

    for folder, hours in ("new", 0), ("kept", 1):
        torch_jobs.run(wave, folder=folder, fork=False)
        assert round(daemon.json("stats", "--zero")["spared_ns"] / HOUR) == hours
