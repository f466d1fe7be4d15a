"""The sitecustomize of `oncecache run` loads the adapters in time, and changes nothing else."""

import colorsys
import sys

import pytest

from python_children import under_run

# Has the test's own function take the place of each adapter.
RECORDING = """
import sys, types
def attach(module):
    print("attached to", module.__name__, module.is_complete)
for name in "cute", "tensorflow":
    sys.modules[f"oncecache.adapters.{name}"] = types.SimpleNamespace(attach=attach)
"""


def python(host, script, **options):
    return host.run(*under_run(host, sys.executable, "-c", script), **options)


def test_a_python_starts_with_the_same_modules_and_path(host, daemon):
    script = "import sys; print([p for p in sys.path if p != sys.argv[1]], sorted(sys.modules))"
    command = [sys.executable, "-c", script, host.build.python_path]
    assert host.run(*under_run(host, *command)).stdout == host.run(*command).stdout


@pytest.mark.parametrize("nested", [False, True])
def test_the_users_sitecustomize_runs_once_and_is_the_one_imported(host, daemon, nested):
    own = host.write("sitecustomize.py", "import oncecache; print('customized')")
    command = [sys.executable, "-c", "import sitecustomize; print(sitecustomize.__file__)"]
    command = under_run(host, *command) if nested else command
    done = host.run(*under_run(host, *command), env={"PYTHONPATH": host.folder})
    assert done.stdout == f"customized\n{own}\n"


def test_an_error_in_the_users_sitecustomize_is_still_shown(host, daemon):
    host.write("sitecustomize.py", "import missing_module")
    assert "missing_module" in python(host, "", env={"PYTHONPATH": host.folder}).stderr


def test_a_tool_that_measures_coverage_sees_no_file_of_ours(host, daemon):
    script = """
import sys
files = set()
sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
import colorsys
sys.settrace(None)
print([file for file in files if file.endswith(("colorsys.py", "sitecustomize.py"))])
"""
    assert python(host, script).stdout == f"{[colorsys.__file__]}\n"


def test_an_absent_framework_stays_absent_and_loads_nothing(host, daemon):
    script = """
import importlib.util, sys
sys.path[:] = [each for each in sys.path if "-packages" not in each]
print([importlib.util.find_spec(name) for name in ("cutlass", "tensorflow")])
print([name for name in sys.modules if "oncecache" in name])
"""
    assert python(host, script).stdout == "[None, None]\n[]\n"


@pytest.mark.parametrize(
    "before",
    [
        "",
        "import importlib.util; importlib.util.find_spec('tensorflow')",
        "import oncecache_hooks; oncecache_hooks.enter()",  # As `import torch` does.
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_each_adapter_gets_its_complete_module_once(host, daemon, before, order):
    (host.folder / "cutlass" / "base_dsl").mkdir(parents=True)
    host.write("cutlass/__init__.py", "from .base_dsl import compiler")
    host.write("cutlass/base_dsl/compiler.py", "is_complete = True")
    host.write("tensorflow.py", "is_complete = True")
    host.write("sitecustomize.py", RECORDING)
    modules = ["cutlass.base_dsl.compiler", "tensorflow"][::order]
    script = f"{before}\nimport {', '.join(modules)}\nprint(type(tensorflow.__loader__).__name__)"
    lines = python(host, script, env={"PYTHONPATH": host.folder}).stdout.splitlines()
    assert lines == [*(f"attached to {name} True" for name in modules), "SourceFileLoader"]


def test_a_program_that_drops_our_folder_imports_its_framework(host, daemon):
    host.write("tensorflow.py", "print('imported')")
    script = "import sys; sys.path[:] = ['.']; import tensorflow"
    assert python(host, script).stdout == "imported\n"


# The ways in which a tool's sitecustomize, put before ours, runs the next one.
CHAINS = {
    "ddtrace": """
sys.path.remove(folder)
own = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = own
""",
    "pdm": """
sys.path.remove(folder)
own = sys.modules.pop("sitecustomize")
if spec := importlib.util.find_spec("sitecustomize"):
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
sys.modules["sitecustomize"] = own
""",
    "staying on the path": """
others = [each for each in sys.path if each != folder]
if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
""",
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("has_own", [False, True])
def test_a_tool_may_put_its_sitecustomize_first_and_run_ours(host, daemon, chain, has_own):
    (host.folder / "tool").mkdir()
    start = (
        "import importlib.machinery, importlib.util, os, sys\nfolder = os.path.dirname(__file__)"
    )
    host.write("tool/sitecustomize.py", f"{start}{CHAINS[chain]}print('tool')")
    host.write("tensorflow.py", "import sys; print('oncecache.adapters' in sys.modules)")
    if has_own:
        host.write("sitecustomize.py", "print('own')")
    script = 'PYTHONPATH=tool:$PYTHONPATH "$0" -c "import tensorflow"'
    command = under_run(host, "sh", "-c", script, sys.executable, flags=["--quiet"])
    done = host.run(*command, env={"PYTHONPATH": host.folder})
    assert (done.stdout, done.stderr) == ("own\n" * has_own + "tool\nTrue\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "import pickle, tensorflow; pickle.dumps(tensorflow.__spec__)",
        "sys.modules['tensorflow'] = None; import oncecache; oncecache.install()",
        """
class Wrapper:
    def __init__(self, finder):
        self.find_spec = finder.find_spec
sys.meta_path[:] = map(Wrapper, sys.meta_path)
import tensorflow""",
        """
import importlib.machinery, types
class Stubs:
    __slots__, name = (), "tensorflow"
    create_module = exec_module = lambda self, argument: None
    def find_spec(self, name, path, target):
        return importlib.machinery.ModuleSpec(name, self) if name == self.name else None
sys.meta_path.insert(1, Stubs())
import tensorflow""",
    ],
    ids=["stub", "blocked", "wrapped finders", "another loader"],
)
def test_what_stands_in_for_a_framework_is_left_alone(host, daemon, script):
    host.write("tensorflow.py", "")
    command = under_run(host, sys.executable, "-c", f"import sys\n{script}", flags=["--quiet"])
    assert host.run(*command).stderr == ""
