"""The hook for frameworks that load no plugins. `oncecache run` puts this folder first on the path.

It takes the folder off sys.path again, and gives way to the next sitecustomize. Tools such as PDM
and New Relic's agent put theirs before this one, and run this one as their next, without an import.

If the program has taken our package's folder off sys.path, that folder goes back in, last, when a
framework is imported.

Every Python of a job runs this, so it is short, loads nothing, and has syntax that Python 2 reads.
"""
# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys

FRAMEWORKS = ("jax", "torch", "triton", "cutlass", "tensorflow")
PACKAGE_FOLDER = __file__.rsplit("/", 3)[0]


def spec_from(finders, name, path, target=None):
    for finder in finders:
        spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
        if spec:
            return spec
    return None


class Finder:
    # Runs under the global import lock, where an import could deadlock with another thread's.
    def find_spec(self, name, path=None, target=None):
        if name in FRAMEWORKS:
            restore_path()
        # A tool may have put a wrapper in this finder's place.
        if name not in ("cutlass", "tensorflow") or self not in sys.meta_path:
            return None
        spec = spec_from(sys.meta_path[sys.meta_path.index(self) + 1 :], name, path, target)
        # Another kind of loader may be shared with other modules, or may not let itself be changed.
        if spec and isinstance(spec.loader, sys.modules["_frozen_importlib_external"].FileLoader):
            hook(spec.loader)
        return spec

    # JAX looks for its plugins' entry points long after its import, when it makes its backends.
    def find_distributions(self, *arguments, **keywords):
        if "jax" in sys.modules:
            restore_path()
        return iter(())


def restore_path():
    if isinstance(sys.path, list) and PACKAGE_FOLDER not in sys.path:
        sys.path.append(PACKAGE_FOLDER)


def hook(loader):
    original = loader.create_module

    def create_module(spec):
        # The module keeps its loader, which a program may pickle.
        vars(loader).pop("create_module", None)
        try:
            from oncecache_hooks import enter_before
        except ImportError:  # The program has blocked it.
            return original(spec)
        enter_before(spec)
        return original(spec)

    loader.create_module = create_module


def give_way(later_folders):
    spec = spec_from(sys.meta_path, "sitecustomize", later_folders)
    if spec:
        module = sys.modules[spec.name] = sys.modules["_frozen_importlib"].module_from_spec(spec)
        spec.loader.exec_module(module)
    elif getattr(globals().get("__spec__"), "_initializing", False):
        # An importer expects this. A tool that found this file for itself does not.
        raise ModuleNotFoundError("No module named 'sitecustomize'", name="sitecustomize")


def leave_path():
    """Returns the folders after this one."""
    folder = __file__.rpartition("/")[0]
    if folder not in sys.path:
        return []
    place = sys.path.index(folder)
    del sys.path[place]
    return sys.path[place:]


# As in ../switches.py.
is_enabled = os.environ.get("ONCECACHE_DISABLE", "").lower() in ("", "0", "false", "no", "off")
if sys.version_info >= (3, 10) and is_enabled:
    # It runs at every import. Under a file's name, that would count in the job's test coverage.
    Finder.find_spec.__code__ = Finder.find_spec.__code__.replace(co_filename="<oncecache>")
    sys.meta_path.insert(0, Finder())
if sys.version_info >= (3, 6):  # noqa: UP036
    give_way(leave_path())
elif leave_path():
    # Python 2 clears the globals of a module that nothing refers to.
    this = sys.modules.pop("sitecustomize", None)
    __import__("sitecustomize")
