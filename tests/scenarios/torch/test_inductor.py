"""Real torch.compile on the CPU: what is shared, what is in the key, and what is left to torch.

One process often goes through several cases: torch_cases.count() gives each a new folder.
"""

import re
import shutil

import pytest

from python_children import our_lines
from torch_children import Ptxas, corrupt, entries_named, needing, uncached

pytestmark = needing("torch", "triton")


@pytest.fixture
def jobs(torch_jobs):
    return torch_jobs


def count_once():
    import torch_cases

    print(torch_cases.count(new_folder=False))


@pytest.mark.smoke
def test_new_processes_share_a_compile_and_a_changed_graph_misses(host, daemon, jobs):
    def same_and_changed():
        import torch_cases

        def product(x, w):
            return x @ w.t()

        print(torch_cases.count(new_folder=False), torch_cases.count(product))

    # Each checks its results against eager torch.
    hold = host.write("hold", "")
    workers = [jobs.spawn(count_once, env={"HOLD": hold}, fork=False) for _ in range(2)]
    daemon.wait_for(compiling=1, waiting=1)
    hold.unlink()
    assert sorted(worker.finish().stdout for worker in workers) == ["0\n", "1\n"]
    assert jobs.run(same_and_changed, fork=False).stdout == "0 1\n"
    daemon.expect(leases=2, passes=0, uncached={})


def test_graphs_and_autograd_results_are_shared(host, daemon, jobs):
    def train():
        import torch_cases

        graphs = torch_cases.count(backward=True, new_folder=False)
        print(graphs, torch_cases.autograd_lookups("hit"))

    assert jobs.run(train, folder="cold").stdout == "2 0\n"
    shutil.rmtree(host.folder / "cold")
    names = sorted(entry["name"] for entry in daemon.json("ls"))
    assert names == [".autograd-product", "product", "product-backward"]
    assert jobs.run(train, folder="warm").stdout == "0 1\n"
    daemon.expect(leases=2, waits=0)
    assert not (host.folder / "cold").exists()
    # What was loaded is in torch's folder too.
    assert jobs.run(train, folder="warm", cached=False).stdout.startswith("0 ")


def test_nobody_waits_for_an_autograd_result(daemon, jobs):
    def forward_only():
        import torch
        import torch_cases

        torch.compile(torch_cases.product)(torch.rand(4, 8), torch.rand(8, 8, requires_grad=True))
        print(len(torch_cases.compiles))
        input()

    first = jobs.spawn(forward_only)
    assert first.read_line() == "1"
    assert jobs.spawn(forward_only).read_line() == "0"
    daemon.expect(waits=0, compiling=0)


def test_a_failed_compile_releases_its_waiters_while_its_worker_lives(host, daemon, jobs):
    def fail_and_live_on():
        import torch_cases

        torch_cases.during_compile.append(lambda: 1 / 0)
        try:
            torch_cases.count()
        except Exception as error:
            print(type(error).__name__)
            input()

    hold = host.write("hold", "")
    holder = jobs.spawn(fail_and_live_on, env={"HOLD": hold})
    daemon.wait_for(compiling=1)
    waiter = jobs.spawn(count_once)
    daemon.wait_for(waiting=1)
    hold.unlink()
    assert holder.read_line() == "InductorError"
    [line] = our_lines(waiter.finish().stderr)
    assert "another worker's compile failed: InductorError: ZeroDivisionError" in line
    assert holder.poll() is None


def test_a_graph_that_is_never_stored_ends_its_lease(daemon, jobs):
    def unpicklable():
        import torch_cases
        from torch._inductor.output_code import CompiledFxGraph

        CompiledFxGraph.__getstate__ = lambda self: vars(self) | {"local": lambda: None}
        print(torch_cases.count())
        input()

    assert jobs.spawn(unpicklable).read_line() == "1"
    daemon.expect(leases=1, compiling=0)
    assert entries_named(daemon, "product") == []
    assert uncached(daemon) == {"inductor.cannot_serialize": 1}


def test_a_guard_miss_replaces_the_entry_and_keeps_what_it_had(daemon, jobs):
    def small_and_large():
        import torch_cases

        torch_cases.during_compile.append(torch_cases.guard_on_rows)
        print([torch_cases.count(rows=rows, dynamic=True) for rows in (5, 6, 200, 300, 7)])

    assert jobs.run(small_and_large).stdout == "[1, 0, 1, 0, 0]\n"
    [graph] = entries_named(daemon, "product")
    assert "earlier/1" in daemon.cli("show", graph).stdout
    assert uncached(daemon) == {"inductor.guard_miss": 1}
    daemon.expect(leases=1)


def test_a_guard_miss_fails_a_job_that_must_hit(daemon, jobs):
    def product(rows):
        import torch_cases

        torch_cases.during_compile.append(torch_cases.guard_on_rows)
        print(torch_cases.count(rows=rows, dynamic=True))

    must_hit = ["--require-hits=cacheable"]
    jobs.run(product, 5)
    failed = jobs.run(product, 200, flags=must_hit, status=1)
    assert failed.stdout == "1\n"
    assert "an entry was for other sizes" in failed.stderr
    assert jobs.run(product, 200, flags=must_hit).stdout == "0\n"


def test_what_torch_leaves_out_is_in_the_key(host, daemon, jobs):
    def cases(compiler):
        import os
        from unittest import mock

        import torch
        import torch_cases

        from oncecache.adapters import machine

        changes = {
            "nothing": mock.patch.dict(os.environ, TORCHINDUCTOR_WORKER_LOGPATH="log"),
            "processor": mock.patch.object(machine, "processor", lambda: "another"),
            "vector instructions": mock.patch.dict(os.environ, ATEN_CPU_CAPABILITY="default"),
            "variable": mock.patch.dict(os.environ, TORCHINDUCTOR_NOT_YET_KNOWN="1"),
            "processors": mock.patch.object(os, "cpu_count", lambda: 1000),
            "build": mock.patch.object(torch.version, "git_version", "another"),
            "C++ compiler": mock.patch(
                "torch._inductor.cpp_builder.get_cpp_compiler", lambda *_: compiler
            ),
        }
        torch_cases.count()
        for name, change in changes.items():
            # The same folder, where torch itself would hit.
            with change:
                assert torch_cases.count(new_folder=False) == (name != "nothing"), name

    compiler = host.write("c++", '#!/bin/sh\n[ "$1" = --version ] && echo "g++ 99"\nexec g++ "$@"')
    compiler.chmod(0o755)
    jobs.run(cases, str(compiler))


def test_on_a_gpu_tritons_tools_and_knobs_are_in_the_key(host, daemon, jobs):
    def cases():
        import os
        import types
        from unittest import mock

        import torch
        import triton
        from torch._inductor.runtime import compile_tasks

        from oncecache.adapters.inductor import triton_setup

        target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
        triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
        compile_tasks.__file__ = os.path.abspath("wheel/_inductor/runtime/compile_tasks.py")
        with mock.patch.object(torch.cuda, "is_initialized", lambda: True):
            before = triton_setup.describe()
            # As at Inductor's first compile.
            compile_tasks._set_triton_ptxas_path()
            assert "wheel" in triton.knobs.nvidia.ptxas.path
            assert triton_setup.describe() == before
            triton.knobs.nvidia.disable_ptxas_opt = True
            assert triton_setup.describe() != before

    # Versions of torch look in different places.
    for folder in ("wheel/bin", "wheel/_inductor/bin"):
        (host.folder / folder).mkdir(parents=True)
        host.write(f"{folder}/ptxas", "#!/bin/sh\necho release 13.0").chmod(0o755)
    jobs.run(cases)


def test_the_choice_of_attention_kernels_is_in_the_key(daemon, jobs):
    def attention():
        import torch
        import torch_cases
        from torch.nn.attention import SDPBackend, sdpa_kernel

        def attend(x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)

        torch.compile(attend)(torch.rand(1, 1, 4, 8))
        torch_cases.start_afresh()
        # That it comes to a compile is enough: this graph would need C++.
        torch_cases.during_compile.append(lambda: print("another graph") or exit())
        with sdpa_kernel(SDPBackend.MATH):
            torch.compile(attend)(torch.rand(1, 1, 4, 8))

    assert jobs.run(attention).stdout == "another graph\n"


def test_a_graphs_kernels_replace_those_in_tritons_folder(daemon, jobs):
    def bundled_kernel():
        import os
        import pathlib

        import torch_cases
        from torch._inductor import triton_bundler as bundler

        cubin = bundler.TritonKernelArtifact("k.cubin", b"the graph's")
        bundle = bundler.TritonBundle([bundler.TritonKernelArtifacts("HASH", 0, [cubin])], [])
        bundler.TritonBundler.collect = lambda: (bundle, None)
        assert torch_cases.count() == 1
        path = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "HASH", "k.cubin")
        path.parent.mkdir(parents=True)
        path.write_text("an override")
        assert torch_cases.count() == 0
        assert path.read_bytes() == cubin.payload

    jobs.run(bundled_kernel)


def test_hits_that_will_not_load_are_replaced(daemon, jobs):
    def on_request():
        from unittest import mock

        import torch_cases
        from torch._inductor.metrics import CachedMetricsHelper

        while (request := input()) != "fail to run":
            print(torch_cases.count(rows=int(request)))
        # Only loading calls this, and it is outside the compiler, so the key stays the same.
        with mock.patch.object(CachedMetricsHelper, "apply_deltas", side_effect=ImportError):
            print(torch_cases.count(rows=6))
        print(torch_cases.count(rows=6))

    worker = jobs.spawn(on_request)
    for rows, names in [(4, ""), (5, "product")]:
        earlier = set(entries_named(daemon))
        assert worker.ask(rows) == "1"
        for key in set(entries_named(daemon, names)) - earlier:
            corrupt(daemon, key)
        assert [worker.ask(rows), worker.ask(rows)] == ["1", "0"]
    assert [worker.ask(6), worker.ask("fail to run"), worker.read_line()] == ["1", "1", "0"]
    [line] = our_lines(worker.finish().stderr)
    assert "would not load" in line


def test_recompile_is_not_fooled_by_torchs_folder_which_serves_without_a_daemon(daemon, jobs):
    assert jobs.run(count_once, folder="same").stdout == "1\n"
    assert jobs.run(count_once, folder="same", flags=["--recompile"]).stdout == "1\n"
    daemon.stop()
    assert jobs.run(count_once, folder="same").stdout == "0\n"


def test_what_is_left_to_torch_is_counted_and_never_published(daemon, jobs):
    def cases():
        import os
        from unittest import mock

        import torch_cases
        from torch._inductor import config

        settings = [
            config.patch(fx_graph_cache=False),
            config.patch(force_disable_caches=True),
            config.patch(fx_graph_remote_cache=True),
            config.patch({"trace.enabled": True, "trace.save_real_tensors": True}),
            config.patch(post_grad_custom_post_pass=lambda graph: None),
            mock.patch.dict(os.environ, TRITON_KERNEL_OVERRIDE="1"),
        ]
        for setting in settings:
            with setting:
                assert torch_cases.count() == 1

    jobs.run(cases)
    assert uncached(daemon) == {
        "inductor.cache_disabled": 2,
        "inductor.own_remote_cache": 1,
        "inductor.debug_dumps": 1,
        "inductor.bypassed": 1,
        "inductor.triton_settings": 1,
    }
    daemon.expect(leases=0, entries=0)


def test_artifacts_that_the_program_loads_are_used_and_never_published(host, daemon, jobs):
    def save():
        import pathlib

        import torch
        import torch_cases

        torch_cases.count()
        pathlib.Path("artifacts").write_bytes(torch.compiler.save_cache_artifacts()[0])

    def load():
        import pathlib

        import torch
        import torch_cases

        torch.compiler.load_cache_artifacts(pathlib.Path("artifacts").read_bytes())
        print(torch_cases.count(new_folder=False))

    jobs.run(save, cached=False)
    assert jobs.run(load).stdout == "0\n"
    daemon.expect(entries=0)
    assert uncached(daemon) == {"inductor.preloaded": 1}


def test_unrecognised_internals_get_one_warning(host, daemon, jobs):
    def with_another_signature():
        from torch._inductor.codecache import FxGraphCache

        original = FxGraphCache.load_with_key
        FxGraphCache.load_with_key = lambda name, *more, **others: original(name, *more, **others)
        import torch_cases

        import oncecache

        oncecache.install()
        assert [torch_cases.count(), torch_cases.count()] == [1, 1]

    path = {"PYTHONPATH": f"{host.env['PYTHONPATH']}:{host.build.python_path}"}
    [line] = our_lines(jobs.run(with_another_signature, env=path, cached=False).stderr)
    assert "does not recognise load_with_key" in line
    daemon.expect(leases=0)


def test_autotuning_is_shared_without_waiting(daemon, jobs):
    def tune():
        import os
        from unittest import mock

        import torch_cases
        import triton
        from torch._inductor import async_compile
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.runtime.autotune_cache import AutotuneCache

        from oncecache.adapters.inductor import gpus

        # There is no GPU here, so the kernel is defined and not compiled.
        gpus.describe_kind = lambda index: "a GPU"
        async_compile._load_triton_kernel_from_source = lambda *_: mock.Mock(autotune_cache_info={})
        configs = [triton.Config({"XBLOCK": block}) for block in (64, 128)]

        def in_new_folder(kernel="kernel", configs_hash="these", named=None):
            torch_cases.start_afresh()
            source = f"# {kernel} for DeviceProperties(type='cuda', index=0)"
            async_compile.AsyncCompile().triton(kernel, source)
            folder, name = os.path.split(PyCodeCache.write(source)[1])
            return AutotuneCache.create({}, os.path.join(named or folder, name), configs_hash)

        first, second = in_new_folder(), in_new_folder()
        assert first.read_best({}, configs) is second.read_best({}, configs) is None
        second.save(configs[1], 1)
        first.save(configs[0], 1)
        assert in_new_folder().read_best({}, configs) is configs[1]
        assert in_new_folder(kernel="other").read_best({}, configs) is None

        elsewhere = in_new_folder(kernel="third", named="/dev/null/of another user")
        assert elsewhere.read_best({}, configs) is None
        elsewhere.save(configs[0], 1)

        in_new_folder(configs_hash="others").save(configs[0], 1)
        assert in_new_folder(configs_hash="others").read_best({}, configs) is configs[0]

    jobs.run(tune)
    assert len(entries_named(daemon, ".autotune")) == 2
    daemon.expect(leases=0, waits=0)


def test_graphs_are_shared_though_the_autotuner_is_not_recognised(host, daemon, jobs):
    def with_another_signature():
        import torch_cases
        from torch._inductor.async_compile import AsyncCompile

        import oncecache

        AsyncCompile.triton = None
        oncecache.install()
        print(torch_cases.count(), torch_cases.count())

    path = {"PYTHONPATH": f"{host.env['PYTHONPATH']}:{host.build.python_path}"}
    job = jobs.run(with_another_signature, env=path, cached=False)
    [line] = our_lines(job.stderr)
    assert "Inductor's autotuning is not shared" in line
    assert job.stdout == "1 0\n"


def test_ranks_share_the_triton_kernels_that_inductor_writes(daemon, jobs):
    def compile_kernel(device):
        import inductor_kernel
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.runtime import triton_helpers

        triton_helpers.set_driver_to_gpu = lambda: None
        kernel = PyCodeCache.load(inductor_kernel.source(device)).triton_poi_fused_sin_0
        kernel.precompile(warm_cache_only=True)
        print(len(kernel.compile_results))

    ptxas = Ptxas(jobs.host)
    configs = {int(jobs.run(compile_kernel, device).stdout) for device in (0, 1)}
    assert configs == {ptxas.runs}
    daemon.expect(leases=ptxas.runs)


def test_dynamo_leaves_the_adapters_own_code_alone(daemon, jobs):
    def kernel_after_graph_break():
        import torch
        import triton_cases

        def function(x):
            torch._dynamo.graph_break()
            torch._dynamo.disable(triton_cases.build, recursive=False)()
            return x @ x

        torch.compile(function)(torch.rand(4, 4))

    breaks = jobs.run(kernel_after_graph_break, env={"TORCH_LOGS": "graph_breaks"}).stderr
    assert "Graph break" in breaks
    assert "oncecache" not in breaks
    assert len(entries_named(daemon, "scale")) == 1


def test_explain_gives_a_guard_whole(daemon, jobs):
    def two_guards():
        import torch

        for divisor in (2, 4):
            torch._dynamo.reset()
            x = torch.zeros(8)
            torch._dynamo.mark_dynamic(x, 0)
            torch.compile(lambda x, by=divisor: x if len(x) % by else x.cos())(x)

    jobs.run(two_guards)
    assert re.search(r"sizes: \S+ → Eq\(Mod\(s\d+,4\),0\)", daemon.cli("explain").stdout)


def test_fresh_cache_gets_real_compiles(daemon, jobs):
    def inside_and_outside():
        import subprocess
        import sys

        import torch
        import torch_cases
        from torch._inductor.utils import fresh_cache

        def count():
            return torch_cases.count(lambda x, w: torch.sin(x @ w), new_folder=False)

        print(count())
        input()
        with fresh_cache():
            print(count())
            # As in one of Inductor's compile workers.
            subprocess.run(
                [sys.executable, "-c", "import triton_cases as t; t.build()"], check=True
            )
        input()
        print(count())

    job = jobs.spawn(inside_and_outside)
    assert job.read_line() == "1"
    leases = daemon.stats()["leases"]
    assert job.ask("inside") == "1"
    # Not even the C++ kernel was loaded.
    daemon.expect(hits=0, leases=leases)
    assert job.ask("outside") == "0"
    assert uncached(daemon) == {"inductor.fresh_cache": 1, "triton.fresh_cache": 1}


def test_ranks_with_dynamic_sizes_share_the_backward_graph(daemon, jobs):
    def train():
        import torch
        import torch_cases

        # So that a job that loads the forward graph has to find the backward one by its own key.
        torch._functorch.config.enable_autograd_cache = False
        torch_cases.during_compile.append(torch_cases.guard_on_rows)
        print(torch_cases.count(backward=True, dynamic=True, rows=5))

    assert [jobs.run(train).stdout for _ in range(2)] == ["2\n", "0\n"]
