"""What `./dev package` built, and the recipes of docs/install.md, on a copy of this machine."""

import json
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from fleets import SECRET
from harness import ROOT, WORKLOADS, wait_until
from packages import built, copy_of, deb_of_a_later_version
from pods import Node
from python_children import calling, our_lines
from sandbox import Sandbox
from tools import needs

pytestmark = pytest.mark.package

EXAMPLES = ROOT / "client" / "examples"
PYTHON_SOURCE = ROOT / "client" / "python"
STORE = "/var/lib/oncecache"
SETTINGS = "/etc/oncecache/oncecached.conf"
WORKERS = 3
MAKE_SEARCHABLE = ["!", "-perm", "-a+x", "-exec", "chmod", "a+x", "{}", "+"]


@pytest.fixture
def deb(host):
    return copy_of(host, built("*.deb"))


@pytest.fixture
def wheel(host):
    return copy_of(host, built("*.whl"))


@pytest.fixture
def machine(host):
    if host.run("unshare", "--mount", "true", status=None).returncode != 0:
        pytest.skip("this user may not mount, so the test cannot make its copy of the machine")
    shutil.copy(WORKLOADS / "jax_train.py", host.folder / "train.py")
    return Sandbox(host, ROOT)


def import_or_skip(module):
    return pytest.importorskip(module, reason=f"needs the Python module {module}")


def recipe(heading):
    """The first block of code under a heading of the manual."""
    manual = (ROOT / "docs" / "install.md").read_text()
    return re.search(rf"^#+ {heading}$.*?^```\w+\n(.*?)^```", manual, re.M | re.S)[1]


def activate_venv(machine, name="venv"):
    """A new environment, first on PATH, that borrows JAX and pip from the tests' own."""
    venv = machine.folder / name
    machine.run(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin" / "pip").write_text(f'#!/bin/sh\nexec {venv}/bin/python -m pip "$@"\n')
    (venv / "bin" / "pip").chmod(0o755)
    machine.env |= {"PATH": f"{venv}/bin:{machine.env['PATH']}", "PIP_NO_INDEX": "1"}
    return packages


def train(machine, workers=WORKERS, within=()):
    """Runs JAX workers under `oncecache run`. Returns the counts of compiles and loads."""
    loop = f"for i in $(seq {workers}); do python train.py & done; wait"
    command = [*within, "oncecache", "run", "--", "sh", "-c", loop]
    done = machine.run(*command, env={"PYTHONUNBUFFERED": None})
    losses = done.stdout.splitlines()
    assert len(losses) == workers and len(set(losses)) == 1, done
    [summary] = our_lines(done.stderr)
    return tuple(map(int, re.match(r"oncecache: (\d+) compiled, (\d+) loaded", summary).groups()))


def assert_compiled_once(machine, workers=WORKERS):
    stats = json.loads(machine.shell("oncecache stats --json"))
    programs = stats["entries"]
    assert programs > 10
    assert (stats["leases"], stats["passes"]) == (programs, 0)
    assert stats["hits"] == (workers - 1) * programs
    return programs


def assert_frameworks_find_the_hooks(machine, *python, group=""):
    def child():
        from importlib.metadata import distributions

        points = [point for package in distributions() for point in package.entry_points]
        print(*sorted({f"{p.group}:{p.value}" for p in points if p.name == "oncecache"}))

    code = calling(child)[1:]
    expected = machine.run(sys.executable, *code, env={"PYTHONPATH": PYTHON_SOURCE}).stdout
    assert "torch.backends" in expected
    found = machine.run(*python, *code).stdout.split()
    assert found == [point for point in expected.split() if point.startswith(group)]


def assert_compilers_are_intercepted(machine, libraries):
    """`libraries` is the package's lib/oncecache."""
    machine.shell("mkdir jit; echo 'int one;' > jit/k.c; touch jit/build.ninja")
    twice = (
        "cd jit; cc -c k.c; cc -fsanitize=address -x c - <<< 'int main() {}'; ./a.out; cc -c k.c"
    )
    done = machine.run("oncecache", "run", "--", "bash", "-ec", twice)
    assert done.stderr.startswith("oncecache: 1 compiled, 1 loaded")
    for name in "liboncecache-nvrtc.so", "tensorflow.so":
        machine.shell(
            f"python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' {libraries}/{name}"
        )
    needed = machine.shell(f"readelf -d {libraries}/*.so {libraries}/../liboncecache.so.0")
    assert "libprotobuf-c" in needed and "libcrypto" not in needed


def assert_documented(machine, prefix, zsh):
    for page in "oncecache", "oncecache-units", "oncecached", "oncecached.conf":
        assert machine.shell(f"man --where {page}").startswith(f"{prefix}/share/man/")
    assert machine.exists(f"{prefix}/share/bash-completion/completions/oncecache")
    assert machine.exists(f"{prefix}/share/zsh/{zsh}/_oncecache")
    for name in "alerts.yml", "dashboard.json":
        assert machine.exists(f"{prefix}/share/oncecache/{name}")


# ---- The .deb ----


def start_service(machine):
    """Runs the unit's command as the unit's user, without systemd. Returns what stops it."""
    unit = machine.shell("cat $(dpkg -L oncecache | grep system/oncecached.service)")
    command, user = (re.search(rf"^{key}=(.*)", unit, re.M)[1] for key in ("ExecStart", "User"))
    machine.shell(f"install -d -m 700 -o {user} {STORE}; install -d -o {user} /run/oncecache")
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
    places = ["--socket=/run/oncecache/socket", f"--store={STORE}"]
    return machine.start(*as_user, *shlex.split(command), *places, ready="listening on")


@needs("lintian")
def test_deb_is_clean_under_lintian(host, deb):
    done = host.run("lintian", "--fail-on=error,warning", "--display-info", deb)
    assert "unused-override" not in done.stdout


@pytest.mark.smoke
def test_deb_runs_a_jax_job_and_keeps_the_store_until_purged(host, machine, deb):
    activate_venv(machine)
    machine.run("dpkg", "--install", deb)
    enabled = machine.shell("ls /etc/systemd/system/*.wants")
    assert "oncecached.service" in enabled and "oncecached.socket" in enabled
    assert "oncecached" not in machine.shell("find /etc/systemd/user")
    assert not shutil.which("oncecache", path="/usr/bin")

    stop = start_service(machine)
    train(machine)
    programs = assert_compiled_once(machine)
    stop()

    machine.shell(f"echo '# mine' >>{SETTINGS}")
    later = deb_of_a_later_version(host, deb)
    machine.shell(f"dpkg --install {later}; dpkg --remove oncecache")
    assert not machine.exists("/usr/bin/oncecache")
    assert not machine.shell("find /usr/lib -maxdepth 2 -name oncecache")
    machine.run("dpkg", "--install", later)
    assert machine.shell(f"tail -n 1 {SETTINGS}") == "# mine\n"
    stop = start_service(machine)
    assert train(machine, workers=1) == (0, programs)
    stop()

    machine.shell("dpkg --purge oncecache")
    assert not machine.exists(STORE) and not machine.exists(SETTINGS)
    assert not machine.shell("find /etc/systemd -name 'oncecached*'")


@needs("man")
def test_deb_serves_programs_and_the_system_python(machine, deb):
    machine.run("dpkg", "--install", deb)
    compiled = machine.shell("find /usr/lib/*/oncecache -name '*.pyc'")
    assert "/__pycache__/client." in compiled
    assert_documented(machine, "/usr", zsh="vendor-completions")
    start_service(machine)

    machine.shell(f"c++ {EXAMPLES}/formula.cc $(pkg-config --cflags --libs oncecache) -o formula")
    machine.shell(f"cmake -S {EXAMPLES} -B examples; cmake --build examples -t formula_example")
    assert machine.shell("./formula x*x 3") == "compiled 9\n"
    assert machine.shell("examples/formula_example x*x 4") == "loaded 16\n"
    machine.shell("python3 -c 'import oncecache; oncecache.Client().scope()'")
    assert_frameworks_find_the_hooks(machine, "python3")
    assert_compilers_are_intercepted(machine, "/usr/lib/*/oncecache")


# ---- The wheel ----


def test_wheel_has_a_manylinux_tag_that_auditwheel_confirms(host, wheel):
    import_or_skip("auditwheel")
    report = " ".join(host.run(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux\w+)"', report)[1]
    assert wheel.name.endswith(f"-py3-none-{tag}.whl")


@pytest.mark.smoke
def test_wheel_has_the_same_python_package_in_site_packages_and_in_its_prefix(wheel):
    archive, inner = zipfile.ZipFile(wheel), "oncecache/_prefix/lib/oncecache/python/"
    modules = [path.relative_to(PYTHON_SOURCE) for path in PYTHON_SOURCE.rglob("*.py")]
    assert len(modules) > 20
    for module in modules:
        assert archive.read(str(module)) == archive.read(f"{inner}{module}")


@pytest.mark.smoke
@needs("man")
def test_wheel_runs_a_jax_job_with_its_own_libraries(machine, wheel):
    packages = activate_venv(machine)
    machine.run("pip", "install", wheel)
    prefix = packages / "oncecache" / "_prefix"
    linked = machine.shell(f"ldd {prefix}/bin/* {prefix}/lib/*.so.0")
    foreign = set(re.findall(rf"(\S+)\.so\S* => (?!{packages})", linked))
    # Every manylinux system has these.
    assert "libc" in foreign and foreign <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
        "libresolv",
        "librt",
        "libz",
    }

    train(machine)
    programs = assert_compiled_once(machine)
    script = "import oncecache, runpy; oncecache.install(); runpy.run_path('train.py')"
    machine.run("python", "-c", script)
    assert_compiled_once(machine, workers=WORKERS + 1)
    assert machine.shell("oncecache ls").count("jit_") == programs
    # Triton lists its hook as a backend even when the cache is off, so only `run` declares it.
    assert_frameworks_find_the_hooks(machine, "python", group="torch.")
    assert_documented(machine, packages.parents[2], zsh="site-functions")
    assert_compilers_are_intercepted(machine, prefix / "lib" / "oncecache")

    machine.shell("pip uninstall --yes oncecache")
    assert not list(packages.parents[2].rglob("*oncecache*"))


@pytest.mark.parametrize("option", ["--prefix", "--target", "--user"])
def test_wheel_serves_another_python_from_wherever_it_is(machine, wheel, option):
    place = machine.folder / "a [place]"
    # pip refuses --user in a virtual environment.
    pip = [Path(sys.base_prefix, "bin", "python3"), "-m", "pip", "install", "--no-index", wheel]
    env = {"PYTHONUSERBASE": place, "PYTHONPATH": sysconfig.get_path("purelib")}
    env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    machine.run(*pip, *([option] if option == "--user" else [option, place]), env=env)
    [package] = place.glob("**/oncecache/_prefix/..")
    (package.resolve().parent / "neighbour.py").touch()

    script = "import oncecache; print(oncecache.Client().scope(), flush=True); import neighbour"
    run = [place / "bin/oncecache", "run", "--", sys.executable]
    done = machine.run(*run, "-c", script, status=1)
    assert done.stdout and "No module named 'neighbour'" in done.stderr
    assert_frameworks_find_the_hooks(machine, *run)
    assert machine.run(place / "bin/oncecached", "--version").stdout.startswith("oncecached")


def test_wheel_launcher_leaves_the_job_its_environment(machine, wheel):
    packages = activate_venv(machine)
    machine.run("pip", "install", wheel)
    env = {"BASH_FUNC_module%%": "() { :; }", "LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    seen = machine.run("oncecache", "run", "--", "env", env=env).stdout
    assert "BASH_FUNC_module%%=" in seen and "LC_CTYPE=" not in seen

    shutil.rmtree(packages / "oncecache")
    assert "install the wheel again" in machine.run("oncecache", "--version", status=4).stderr


def test_pip_installs_from_git(machine):
    import_or_skip("scikit_build_core")
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    activate_venv(machine)
    machine.shell("git config --system safe.directory '*'")
    # The sandbox has no network, so the build takes its requirements from the tests' Python.
    machine.run("pip", "install", "--no-build-isolation", f"git+{ROOT.as_uri()}")
    train(machine, workers=2)
    assert_compiled_once(machine, workers=2)


# ---- The recipes ----

SLURM_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
NodeName=localhost CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""


@needs("slurmctld", "slurmd", "sbatch")
def test_slurm_recipe(host, machine, wheel):
    activate_venv(machine)
    machine.run("pip", "install", wheel)
    machine.env["SLURM_CONF"] = host.write("slurm.conf", SLURM_SETTINGS)
    # Slurm resolves no name, not even this one, on a host whose only address is 127.0.0.1.
    machine.shell("ip address add 127.0.0.2/8 dev lo; hostname localhost; slurmctld; slurmd")
    wait_until(lambda: machine.shell("sinfo -h -o %t") == "idle\n", "the node is up")

    host.write("job.sh", recipe("Slurm"))
    output = host.write("job.out", "")
    machine.run("sbatch", f"--output={output}", "job.sh")
    wait_until(lambda: len(our_lines(output.read_text())) >= 8, "each task has summed up")
    assert output.read_text().count("loss") == 8
    wait_until(lambda: not machine.shell("squeue -h"), "the job has ended")
    assert_compiled_once(machine, workers=8)


def build_image(machine):
    """Carries out the Dockerfile on top of a Python with JAX. Returns the image's command."""
    activate_venv(machine)
    steps = [line.split(maxsplit=1) for line in recipe("Docker").splitlines()]
    assert [steps[0][0], steps[-1][0]] == ["FROM", "CMD"]
    for verb, rest in steps[1:-1]:
        machine.shell({"COPY": f"mkdir -p {rest.split()[-1]}; cp {rest}", "RUN": rest}[verb])
    return json.loads(steps[-1][1])


def container(*writable):
    """Runs a command with processes of its own, no capabilities, and a read-only root."""
    mounts = "".join(f"mkdir -p {path}; mount --bind {path} {path}; " for path in writable)
    script = f'{mounts} mount -o remount,bind,ro /; exec setpriv --bounding-set=-all "$@"'
    return ["unshare", "--mount-proc", "--pid", "--fork", "sh", "-ec", script, "-"]


def test_docker_recipe_keeps_its_store_in_a_volume_or_a_layer(machine, wheel):
    command = build_image(machine)
    machine.env |= {"HOME": "/root", "XDG_CACHE_HOME": None}
    # The daemon is killed with the container, so wait until it has written every entry.
    drained = """ "$@"; until oncecache stats --json | grep -q '"writing": 0'; do :; done """
    run = [*container("/root/.cache/oncecache", "/tmp"), "sh", "-ec", drained, "-", *command]
    programs = re.search(r"(\d+) compiled, 0 loaded", machine.run(*run).stderr)[1]
    assert f"0 compiled, {programs} loaded" in machine.run(*run).stderr

    # Each is a container of its own, as the steps of a build are.
    step = container("/root/.cache/oncecache", "/tmp")
    machine.run(*step, "oncecache", "export", "/tmp/warm.tar.zst")
    machine.shell("rm -r /root/.cache/oncecache")
    machine.run(*step, "oncecache", "import", "/tmp/warm.tar.zst")
    assert f"0 compiled, {programs} loaded" in machine.run(*run).stderr


def kubernetes_objects(heading):
    yaml, schema = import_or_skip("yaml"), import_or_skip("kubernetes_validate")
    objects = list(yaml.safe_load_all(recipe(heading)))
    for manifest in objects:
        schema.validate(manifest, schema.latest_version(), strict=True)
    return {manifest["kind"]: manifest for manifest in objects}


def start_daemon_pod(machine, node, pod):
    """Returns a function that runs the command line in it, as `kubectl exec` would."""
    for container in pod["initContainers"]:
        machine.run(*node.enter(pod, container), *container["command"])
    [container] = pod["containers"]
    within = node.enter(pod, container)
    probes = [spec["exec"]["command"] for name, spec in container.items() if "Probe" in name]
    for probe in probes:
        machine.run(*within, *probe, status=3)
    machine.start(*within, *container["command"], ready="listening on")
    for probe in probes:
        machine.run(*within, *probe)
    return lambda *arguments: machine.run(*within, "oncecache", *arguments).stdout


def test_kubernetes_recipe_starts_again_on_a_disk_of_its_own(machine):
    pod = kubernetes_objects("Kubernetes")["DaemonSet"]["spec"]["template"]["spec"]
    node = Node(machine, "node", {"oncecache-fleet": {}})
    found = f"{node.disk}{STORE}/lost+found"
    machine.run("install", "-d", "-m700", found)
    for container in 2 * pod["initContainers"]:
        machine.run(*node.enter(pod, container), *container["command"])
    assert int(machine.shell(f"stat -c %u {found}")) == pod["securityContext"]["runAsUser"]


@needs("redis-server")
def test_kubernetes_recipe_shares_a_nameless_tenants_entries_between_nodes(machine, wheel):
    daemon = kubernetes_objects("Kubernetes")["DaemonSet"]["spec"]["template"]["spec"]
    job = kubernetes_objects("A training pod")["Pod"]["spec"]
    tenant = job["securityContext"]["runAsUser"]
    machine.run("getent", "passwd", tenant, status=2)
    build_image(machine)
    # In this copy of the machine, let the tenant reach the tests' Python.
    for prefix in sys.prefix, sys.base_prefix:
        machine.run("find", *Path(prefix).resolve().parents, "-maxdepth", "0", *MAKE_SEARCHABLE)

    machine.shell("echo 127.0.0.1 redis.oncecache >>/etc/hosts")
    machine.spawn("redis-server", "--bind", "127.0.0.1", "--save", "", "--requirepass", "word")
    secrets = {"oncecache-fleet": {"secret": SECRET, "password": "word"}}
    counts = []
    for name in "first", "second":
        node = Node(machine, name, secrets)
        cli = start_daemon_pod(machine, node, daemon)

        def wait_for(*words, cli=cli):
            stats = ["stats", "--json", f"--namespace=uid:{tenant}"]
            wait_until(lambda: all(word in cli(*stats) for word in words), f"stats show {words}")

        wait_for('"joined": true')
        counts.append(train(machine, workers=2, within=node.enter(job, *job["containers"])))
        wait_for('"writing": 0', '"owing": 0')
        if name == "first":
            explained = cli("explain", f"--namespace=uid:{tenant}")
            assert "by pid " in explained and "by pid 0 " not in explained

    programs = counts[0][0]
    assert programs > 10 and counts == [(programs, programs), (0, 2 * programs)]
