"""The hook for frameworks that load no plugins. `oncecache run` puts this folder first on the path.

It takes the folder off sys.path again, and gives way to the sitecustomize that Python would have
run. If there is none, the last import raises the error that `site` expects and ignores.

Every Python of a job runs this, so it is short, loads nothing, and has syntax that Python 2 reads.
"""
# mypy: allow-untyped-defs, allow-untyped-calls

import sys


class Finder:
    # Runs under the global import lock, where an import could deadlock with another thread's.
    def find_spec(self, name, path=None, target=None):
        if name not in ("cutlass", "tensorflow"):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                # A loader without a name may be shared with other modules.
                if getattr(spec.loader, "name", None) == name:
                    hook(spec.loader)
                return spec
        return None


def hook(loader):
    original = loader.create_module

    def create_module(spec):
        try:
            from oncecache_hooks import enter_before
        except ImportError:  # The program has replaced sys.path.
            return original(spec)
        enter_before(spec)
        return original(spec)

    loader.create_module = create_module


if sys.version_info >= (3, 10):  # noqa: UP036
    sys.meta_path.insert(0, Finder())
sys.path.remove(__file__.rpartition("/")[0])
# Python 2 clears the globals of a module that nothing refers to.
this = sys.modules.pop(__name__)
__import__(__name__)
