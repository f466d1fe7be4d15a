"""Lets Python's signal handlers run, and Ctrl-C work, while the library waits for the daemon.

The library calls back from the main thread about every 100 ms. Running any Python code there runs
the pending handlers. An exception cannot pass through C, so one that a handler raises is kept, the
library is told to stop waiting, and the exception is raised again once the call has returned.
"""

import atexit
import ctypes
import functools
import threading
from collections.abc import Iterator

_Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)

# The library has one callback for the whole process, so this state is global too.
_raised: list[BaseException] = []
_callbacks: list[object] = []


def relay_signals(library: ctypes.CDLL) -> None:
    _install(library)
    # The callback must not outlive the interpreter.
    atexit.register(library.oncecache_set_interrupt, None, None)


def raise_if_interrupted(library: ctypes.CDLL, interrupted: bool) -> None:
    """Call it after each call to the library. `interrupted` says that it gave E_INTERRUPTED."""
    if (_raised or interrupted) and threading.current_thread() is threading.main_thread():
        _install(library)
        # A second Ctrl-C can end the generator before it has kept the first.
        raise _raised.pop() if _raised else KeyboardInterrupt


def _install(library: ctypes.CDLL) -> None:
    # A function would run the handlers on entry, before its `try`. A generator that is resumed is
    # inside its `try` already.
    watcher = _watch()
    next(watcher)
    # The library's `user` argument becomes the default of next(). So once the generator has ended,
    # every wait is interrupted, until the exception has been raised again.
    callback = _Callback(functools.partial(next, watcher))
    _callbacks.append(callback)
    library.oncecache_set_interrupt(ctypes.cast(callback, ctypes.c_void_p), 1)


def _watch() -> Iterator[bool]:
    try:
        while True:
            yield False
    except GeneratorExit:
        raise
    except BaseException as error:
        _raised.append(error)
