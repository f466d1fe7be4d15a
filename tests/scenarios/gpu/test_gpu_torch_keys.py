"""What torch.compile shares between GPUs and between hosts, and what it must not."""

import shutil

import pytest

from gpu_jobs import needing
from python_children import our_lines
from torch_children import entries_named, uncached

pytestmark = [pytest.mark.gpu, pytest.mark.torch, needing("torch", "triton")]

TWO_GPUS = (0, 1)


def run_on(index, backward=False):
    """Prints how many graphs were compiled."""
    import gpu_steps
    import torch
    import torch_gpu_cases
    from torch._inductor.async_compile import AsyncCompile

    torch.cuda.set_device(index)
    AsyncCompile.warm_pool()
    AsyncCompile.wait_pool_ready()
    print(torch_gpu_cases.count(backward=backward, new_folder=False))
    if backward:
        gpu_steps.exit_after_backward()


def triton_launches(job):
    return [launch for launch in job.launches if launch.kernel.startswith("triton_")]


def as_on_gpu_1(launch):
    return launch._replace(device=1, details=launch.details.replace("loaded_on=0", "loaded_on=1"))


@pytest.mark.null_gpu
def test_a_best_configuration_is_for_a_model_of_gpu_and_not_for_an_index(daemon, gpu_jobs):
    tuned = gpu_jobs.run(run_on, 0, gpus=TWO_GPUS, folder="first")
    assert len(triton_launches(tuned)) > 1
    assert our_lines(tuned.stderr) == []

    # The kernel is built in a compile worker, which cannot ask for the GPU's model.
    workers = {"TORCHINDUCTOR_COMPILE_THREADS": 2}
    [launch] = triton_launches(gpu_jobs.run(run_on, 1, gpus=TWO_GPUS, env=workers))
    assert launch == as_on_gpu_1(triton_launches(tuned)[-1])
    assert len(entries_named(daemon, ".autotune")) == 1

    # Nor does torch's folder serve it, though the two models have the same source there.
    other = gpu_jobs.run(run_on, 0, env={"NULLGPU_NAME": "NVIDIA H200"}, folder="first")
    assert len(triton_launches(other)) > 1
    assert len(entries_named(daemon, ".autotune")) == 2


def test_a_warm_up_with_all_threads_serves_a_rank_with_one(daemon, gpu_jobs):
    def train():
        import gpu_steps
        import torch_cases
        import torch_gpu_cases

        print(torch_gpu_cases.count(backward=True), torch_cases.autograd_lookups("hit"))
        gpu_steps.exit_after_backward()

    assert gpu_jobs.run(train, env={"OMP_NUM_THREADS": 2}).stdout == "2 0\n"
    rank = {"OMP_NUM_THREADS": 1, "TORCHINDUCTOR_COMPILE_THREADS": 2}
    assert gpu_jobs.run(train, env=rank, flags=["--require-hits"]).stdout == "0 1\n"


def test_the_host_is_in_the_key_unless_all_is_on_the_gpu(daemon, gpu_jobs):
    def on_two_hosts():
        from unittest import mock

        import torch
        import torch_cases
        import torch_gpu_cases as cases
        from torch._inductor import lowering

        from oncecache.adapters import machine

        def stages_redone(processor, *arguments):
            loaded = torch_cases.autograd_lookups("hit")
            with mock.patch.object(machine, "processor", lambda: processor):
                graphs = cases.count(*arguments)
            return graphs, int(torch_cases.autograd_lookups("hit") == loaded)

        def show(name, *arguments):
            print(name, *(stages_redone(host, *arguments) for host in "abab"))

        show("pointwise")
        show("moved", cases.moved, "cpu")
        show("scaled", cases.scaled)
        with torch._functorch.config.patch(functionalize_rng_ops=True):
            show("noisy", cases.noisy)
        lowering.register_lowering(torch.ops.aten.sin)(lambda x: lowering.mul(x, 2))
        show("foreign")

    shared, apart = "(1, 1) (0, 0) (0, 0) (0, 0)", "(1, 1) (1, 1) (0, 0) (0, 0)"
    assert gpu_jobs.run(on_two_hosts).stdout.splitlines() == [
        f"pointwise {shared}",
        *(f"{name} {apart}" for name in ("moved", "scaled", "noisy", "foreign")),
    ]
    # Each host has its own result, beside the marker that says so.
    assert len(entries_named(daemon, "scaled")) == 3
    assert len(entries_named(daemon, ".autograd-noisy")) == 3
    assert uncached(daemon) == {}


@pytest.mark.gpus(2)
def test_a_result_is_on_the_gpu_that_the_program_asks_for(daemon, gpu_jobs):
    def on_each():
        import torch
        import torch_gpu_cases

        for index in 0, 1:
            torch.cuda.set_device(index)
            print(torch_gpu_cases.run(torch_gpu_cases.moved, "cpu")[0].device)

    assert gpu_jobs.run(on_each, gpus=TWO_GPUS).stdout == "cuda:0\ncuda:1\n"


@pytest.mark.null_gpu
def test_ranks_that_each_see_one_gpu_share_their_graphs(daemon, gpu_jobs):
    first, second = (gpu_jobs.run(run_on, 0, True, gpus=[gpu]) for gpu in TWO_GPUS)
    assert (first.stdout, second.stdout) == ("2\n", "0\n")
    assert [launch.device for launch in triton_launches(second)] == [1, 1]


@pytest.mark.null_gpu
def test_ranks_share_their_graphs_if_torch_compiles_on_one_rank(daemon, gpu_jobs):
    import torch

    if not hasattr(torch.compiler.config, "compile_on_one_rank"):
        pytest.skip("this torch writes the GPU's index into each graph")
    options = {"gpus": TWO_GPUS, "env": {"TORCH_COMPILE_ON_ONE_RANK": 1}}
    first, second = (gpu_jobs.run(run_on, index, True, **options) for index in TWO_GPUS)
    assert (first.stdout, second.stdout) == ("2\n", "0\n")
    assert [launch.device for launch in triton_launches(second)] == [1, 1]
    assert set(triton_launches(second)) <= set(map(as_on_gpu_1, first.launches))


def test_what_torch_leaves_out_of_a_gpus_key_is_in_ours(daemon, gpu_jobs):
    def cases():
        import contextlib
        import os
        import types
        from pathlib import Path
        from unittest import mock

        import torch
        import torch_gpu_cases
        import triton

        from oncecache.adapters.inductor import gpus

        @contextlib.contextmanager
        def carveout():
            torch._C._set_sm_carveout_experimental(8)
            yield
            torch._C._set_sm_carveout_experimental(None)

        own = Path(triton.__file__).parent / "backends/nvidia/lib/libdevice.10.bc"
        Path("same.bc").write_bytes(own.read_bytes())
        # A bitcode file may end in zeros.
        Path("other.bc").write_bytes(own.read_bytes() + bytes(4))
        gpu = torch.cuda.get_device_properties()
        limited = {name: getattr(gpu, name) for name in dir(gpu) if name[0] != "_"}
        limited = types.SimpleNamespace(**limited | {"multi_processor_count": 20})
        changes = {
            "nothing": mock.patch.dict(os.environ, TRITON_LIBDEVICE_PATH="same.bc"),
            "libdevice": mock.patch.dict(os.environ, TRITON_LIBDEVICE_PATH="other.bc"),
            "cuDNN": mock.patch.object(gpus, "_cudnn_version", lambda: "99.0.0"),
            "multiprocessors": mock.patch("torch.cuda.get_device_properties", lambda *_: limited),
            "carveout": carveout(),
        }
        torch_gpu_cases.count()
        for name, change in changes.items():
            with change:
                assert torch_gpu_cases.count() == (name != "nothing"), name

    gpu_jobs.run(cases)
    assert uncached(daemon) == {}


def test_a_graph_hits_when_inductor_switches_to_the_toolkits_libdevice(host, daemon, gpu_jobs):
    import triton

    toolkit = host.folder / "cuda/nvvm/libdevice"
    toolkit.mkdir(parents=True)
    shutil.copy(f"{triton.__path__[0]}/backends/nvidia/lib/libdevice.10.bc", toolkit)
    with (toolkit / "libdevice.10.bc").open("ab") as libdevice:
        libdevice.write(bytes(4))
    env = {"CUDA_HOME": host.folder / "cuda", "TORCHINDUCTOR_EMULATE_PRECISION_CASTS": 1}
    assert [gpu_jobs.run(run_on, 0, env=env).stdout for _ in range(2)] == ["1\n", "0\n"]


def test_a_knob_that_the_compile_workers_never_saw_is_keyed_as_such(daemon, gpu_jobs):
    def set_late():
        import os

        import torch_gpu_cases
        from torch._inductor.async_compile import AsyncCompile

        torch_gpu_cases.count(torch_gpu_cases.scaled)
        AsyncCompile.wait_pool_ready()
        os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
        print(torch_gpu_cases.count())

    assert gpu_jobs.run(set_late, env={"TORCHINDUCTOR_COMPILE_THREADS": 2}).stdout == "1\n"
    assert gpu_jobs.run(run_on, 0, env={"TRITON_DISABLE_LINE_INFO": 1}).stdout == "1\n"


@pytest.mark.null_gpu
def test_a_loaded_graph_runs_no_binary_that_was_lying_in_tritons_folder(host, daemon, gpu_jobs):
    def after_timing_another_kernel():
        import torch_cases
        import torch_gpu_cases
        from torch._inductor.triton_bundler import TritonBundler

        # As under max-autotune. Torch 2.16 then bundles only the kernels that it has launched.
        if hasattr(TritonBundler, "put_winner"):
            torch_cases.during_compile.append(lambda: TritonBundler.put_winner("another"))
        print(torch_gpu_cases.count(new_folder=False))

    cold = gpu_jobs.run(after_timing_another_kernel, folder="same")
    # As after a run with another ptxas: the same names, and other code.
    for cubin in host.folder.glob("same/triton/*/*.cubin"):
        cubin.write_bytes(cubin.read_bytes().replace(b".nv.info", b".nv.inf0"))
    warm = gpu_jobs.run(after_timing_another_kernel, folder="same")
    assert warm.stdout == "0\n"
    assert triton_launches(warm) == triton_launches(cold)[-1:]


def test_keep_ir_changes_no_code_and_a_result_for_one_host_has_its_dumps(daemon, gpu_jobs):
    def code_of_fused_kernels():
        import torch
        from torch._inductor.utils import run_and_get_code

        def softmax(x):
            return x.sin().softmax(1)

        x = torch.empty(64, 100, device="cuda")
        [code] = run_and_get_code(torch.compile(softmax, dynamic=True), x)[1]
        print(*(line for line in code.splitlines() if "kernel path" not in line), sep="\n")

    def needs_the_host():
        import torch
        import torch_gpu_cases as cases

        torch._inductor.config.trace.enabled = True
        torch._inductor.config.trace.debug_dir = "debug"
        print(cases.count(cases.scaled), cases.count(cases.scaled))

    plain = gpu_jobs.run(code_of_fused_kernels)
    kept = gpu_jobs.run(code_of_fused_kernels, flags=["--keep-ir", "--quiet"])
    assert (kept.stdout, our_lines(kept.stderr)) == (plain.stdout, [])
    daemon.cli("dump", "*softmax", "kept")
    fused = (daemon.host.folder / "kept/ir_post_fusion.txt").read_text()
    assert "FusedSchedulerNode" in fused
    assert "Triton code" not in fused

    assert gpu_jobs.run(needs_the_host).stdout == "1 0\n"
    assert "def call" in daemon.cli("get", "scaled", "--part=inductor/output_code.py", "-o-").stdout
