"""JAX's three ways to ask for dumps, kept IRs, and who writes what when things go wrong."""

import pytest

from dump_writes import opened_for_writing, strace
from python_children import calling, our_lines

pytestmark = pytest.mark.jax

EVERYTHING = (
    "--xla_dump_hlo_as_text --xla_dump_hlo_as_proto --xla_dump_hlo_as_dot "
    "--xla_dump_hlo_pass_re=.* --xla_dump_module_metadata"
)


def step(compiler_options=None, pause=False):
    """One program. With `pause`, its compile waits for a word on stdin: "fail", or any other."""
    import jax
    import numpy as np
    from jax._src import compiler

    original = compiler.backend_compile_and_load

    def paused(backend, module, executable_devices, options, host_callbacks):
        executable = original(backend, module, executable_devices, options, host_callbacks)
        print("compiled")
        if input() == "fail":
            raise RuntimeError("out of registers")
        return executable

    def step(x):
        return jax.lax.sin(x) * 2

    if pause:
        compiler.backend_compile_and_load = paused
    print(jax.jit(step, compiler_options=compiler_options)(np.zeros(2, "float32")))


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def only_folder(folder):
    [inner] = folder.iterdir()
    return inner


def attachments(daemon, entry):
    return {part["name"] for part in daemon.json("show", entry["key"])["attachments"]}


def start_traced(jobs, log, *arguments, env):
    return jobs.spawn(*strace(log), *calling(step, *arguments), env=env)


def assert_silent(host, child, log):
    """The child gave its result, printed no dump, and wrote no file."""
    done = child.finish()
    assert done.stdout == "[0. 0.]\n"
    assert "dump.cc" not in done.stderr
    assert opened_for_writing(host.folder / log, host.folder, host.folder) == []
    return done


@pytest.mark.parametrize("way", ["XLA_FLAGS", "compiler_options", "JAX_DUMP_IR_TO"])
def test_each_way_dumps_once_and_a_new_folder_costs_no_compile(host, daemon, jobs, way):
    def ask(folder):
        options = {"xla_dump_to": folder, "xla_dump_hlo_as_text": True}
        env = {"XLA_FLAGS": f"--xla_dump_to={folder} {EVERYTHING}", "JAX_DUMP_IR_TO": folder}
        return (options, {}) if way == "compiler_options" else (None, {way: env[way]})

    options, env = ask("plain")
    jobs.run(step, options, env=env, cached=False)
    options, env = ask("first")
    jobs.run(step, options, env=env)
    [entry] = daemon.json("ls")
    dumped = only_folder(host.folder / "first")
    assert dumped.name == f"jit_step-{entry['key'][:12]}"
    assert len(files(dumped)) == len(files(host.folder / "plain")) > 0
    label = "jax_ir" if way == "JAX_DUMP_IR_TO" else "xla"
    irs = {"stablehlo.mlir", "optimized_hlo.txt"}
    assert attachments(daemon, entry) == {f"{label}/{name}" for name in files(dumped)} | irs
    if way == "JAX_DUMP_IR_TO":
        [name] = files(dumped)
        assert (dumped / name).read_text() == (host.folder / "plain" / name).read_text()

    options, env = ask("second")
    assert_silent(host, start_traced(jobs, "trace", options, env=env), "trace")
    # JAX makes the folder of JAX_DUMP_IR_TO itself, while it traces.
    assert list(host.folder.glob("second/*")) == []
    assert daemon.stats()["leases"] == 1


def test_what_is_dumped_or_kept_is_in_the_key(host, daemon, jobs):
    def worker():
        import count_compiles
        import jax

        compiles = count_compiles.watch()
        text = {"xla_dump_to": "dumps"}
        for options in {}, text, text | {"xla_dump_hlo_as_proto": True}, text, {}:
            jax.jit(lambda x: jax.lax.sin(x), compiler_options=options)(1.0)
            print(len(compiles))

    assert jobs.run(worker).stdout.split() == ["1", "2", "3", "3", "3"]
    assert len(list((host.folder / "dumps").rglob("*before_optimizations.hlo.pb"))) == 1


def test_irs_are_made_only_when_kept(host, daemon, jobs):
    def worker():
        import jax
        from jax._src.interpreters import mlir

        printed, original = [], mlir.module_to_string
        mlir.module_to_string = lambda module: printed.append(1) or original(module)
        jax.jit(lambda x: jax.lax.sin(x))(1.0)
        print(len(printed))

    assert jobs.run(worker).stdout == "0\n"
    [bare] = daemon.json("ls")
    assert attachments(daemon, bare) == set()
    assert jobs.run(worker, flags=["--keep-ir"]).stdout == "1\n"
    assert jobs.run(worker, flags=["--keep-ir"]).stdout == "0\n"
    [key] = [entry["key"] for entry in daemon.json("ls") if entry["key"] != bare["key"]]
    for name, word in ("stablehlo.mlir", "stablehlo.sine"), ("optimized_hlo.txt", "is_scheduled"):
        host.cli("get", key, "--part", name, "-o", "ir")
        assert word in (host.folder / "ir").read_text()


@pytest.mark.parametrize("ending", ["publish", "fail"])
def test_waiters_write_nothing_whether_they_load_or_pass(host, daemon, jobs, ending):
    env = {"XLA_FLAGS": f"--xla_dump_to=dumps {EVERYTHING}", "JAX_DUMP_IR_TO": "dumps"}
    holder = jobs.spawn(step, None, True, env=env)
    assert holder.read_line() == "compiled"
    waiters = {log: start_traced(jobs, log, env=env) for log in ("one", "two")}
    daemon.wait_for(waiting=2)
    holder.send(ending)
    held = holder.finish(status=int(ending == "fail"))
    for log, waiter in waiters.items():
        assert_silent(host, waiter, log)
    dumped = only_folder(host.folder / "dumps")
    assert len(list(dumped.glob("*before_optimizations.txt"))) == 1
    assert len(list(dumped.rglob("jax_ir*.mlir"))) == 1
    assert ("failed" in dumped.name) == ("out of registers" in held.stderr) == (ending == "fail")
    stats = daemon.stats()
    assert (stats["entries"], stats["passes"]) == ((0, 2) if ending == "fail" else (1, 0))


def test_dumps_that_cannot_be_redirected_are_left_to_jax(host, daemon, jobs):
    def worker():
        import jax

        for options in (
            {"xla_dump_hlo_as_text": True},
            {"xla_dump_to": "-"},
            {"xla_dump_to": "dumps", "xla_dump_hlo_snapshots": True},
            {"xla_gpu_dump_autotune_results_to": "tuned"},
        ):
            jax.jit(lambda x: jax.lax.sin(x), compiler_options=options)(1.0).block_until_ready()

    done = jobs.run(worker)
    assert done.stdout.count("*** Begin module_") >= 2
    assert list((host.folder / "dumps").glob("*snapshot*"))
    assert len(our_lines(done.stderr)) == 1
    daemon.expect(leases=0, uncached={"jax.unmovable_dumps": 4})


def test_under_install_a_hit_points_to_its_dumps_once(host, daemon, jobs):
    def worker():
        import oncecache

        oncecache.install()
        import jax

        jax.jit(lambda x: jax.lax.sin(x))(1.0)
        jax.jit(lambda x: jax.lax.cos(x))(1.0)

    env = {"PYTHONPATH": host.build.python_path, "XLA_FLAGS": "--xla_dump_to=dumps"}
    assert our_lines(jobs.run(worker, env=env, cached=False).stderr) == []
    [hint] = our_lines(jobs.run(worker, env=env, cached=False).stderr)
    program, *arguments, _ = hint.split("`")[1].split()
    assert program == "oncecache"
    host.cli(*arguments, "again")
    [dump] = (host.folder / "again").rglob("*before_optimizations.txt")
    assert "sine" in dump.read_text()
