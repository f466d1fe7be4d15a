"""Starts Python processes that have already imported a framework, which takes seconds otherwise.

Usage: fork_server.py --serve jax|triton|torch    the server, on the socket that FORK_SERVER names
       fork_server.py -c SOURCE | SCRIPT [ARG]... the launcher, which stands in for `python -u`

The launcher sends its arguments, environment, folder and standard streams to the server, which
forks a worker to run them. The launcher exits with the worker's status. If it is killed first, the
server kills the worker. Other signals do not reach the worker. Without FORK_SERVER, the launcher
becomes an ordinary Python.

The server never loads oncecache, so each worker attaches the adapter and connects for itself.
A line on the server's stdin kills all workers, and is answered when they are gone.
"""

import contextlib
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import types

MESSAGE_MAX = 1 << 20


def prepare_jax():
    """Imports JAX but makes no backend, so XLA has read no flag and started no thread."""
    # JAX imports this namespace package at once, and looks into it when it makes a backend. An
    # empty one will do until then: a namespace package follows each change of sys.path.
    site = os.environ["FORK_SERVER"] + ".site"
    os.makedirs(f"{site}/jax_plugins")
    sys.path.append(site)
    import jax

    def in_worker():
        if devices := os.environ.get("JAX_NUM_CPU_DEVICES"):
            jax.config.update("jax_num_cpu_devices", int(devices))

    return in_worker


def prepare_triton():
    from triton.runtime.cache import triton_key

    # It hashes Triton's own libraries, once in a process.
    triton_key()
    return enter_hooks


def prepare_torch():
    import torch

    # The first compile of a process takes fifteen times as long as the next.
    torch.compile(lambda x: x @ x)(torch.ones(3, 3))
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    return enter_hooks


def enter_hooks():
    """What torch and Triton do through our entry points while they are imported."""
    if "ONCECACHE_JOB" not in os.environ:
        return
    # The adapter trusts the data of a torch that is still being imported.
    spec = getattr(sys.modules.get("torch"), "__spec__", types.SimpleNamespace())
    spec._initializing = True
    importlib.import_module("oncecache_hooks").enter()
    spec._initializing = False


def kill(pid):
    """Kills a worker and its children, and returns its exit status as a shell gives it."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status if status >= 0 else 128 - status


def fork_workers():
    """Returns only in a worker, with the message and the streams that its launcher sent."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(os.environ["FORK_SERVER"])
    listener.listen()
    print("ready")
    # Python writes to the pipe when a worker ends, which wakes select().
    signalled, signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(signal_writer)
    # The connection of each worker's launcher, by the worker's pid.
    workers = {}
    while True:
        ready, _, _ = select.select([0, listener, signalled, *workers.values()], [], [])
        if signalled in ready:
            os.read(signalled, 4096)
        for pid, connection in list(workers.items()):
            ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended or 0 in ready or connection in ready:
                del workers[pid]
                status = kill(pid)
                with connection, contextlib.suppress(ConnectionError):
                    connection.send(bytes([status]))
        if 0 in ready:
            if not os.read(0, 80):
                os._exit(0)
            print("killed")
        elif listener in ready:
            connection, _ = listener.accept()
            request = socket.recv_fds(connection, MESSAGE_MAX, 3)[:2]
            if not request[0]:
                connection.close()
                continue
            if (pid := os.fork()) == 0:
                os.setpgid(0, 0)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.set_wakeup_fd(-1)
                os.close(signalled)
                os.close(signal_writer)
                for each in listener, connection, *workers.values():
                    each.close()
                return request
            # Here too, so that the group exists before anyone kills it.
            os.setpgid(pid, pid)
            workers[pid] = connection
            for stream in request[1]:
                os.close(stream)


def serve(framework):
    del sys.path[0]
    variables_before = set(os.environ)
    in_worker = globals()[f"prepare_{framework}"]()
    set_by_framework = {name: os.environ[name] for name in set(os.environ) - variables_before}
    # Or each worker would go through all these objects at exit, and so copy their pages.
    gc.freeze()

    message, streams = fork_workers()
    arguments, environment, folder = marshal.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(set_by_framework | environment)
    importlib.import_module("tempfile").tempdir = None
    script_folder = "" if arguments[0] == "-c" else os.path.dirname(os.path.abspath(arguments[0]))
    sys.path[:0] = [script_folder, *filter(None, environment.get("PYTHONPATH", "").split(":"))]
    in_worker()

    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        # The name keeps this module alive, with the functions that are still running in it.
        sys.modules["fork_server"] = sys.modules["__main__"]
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(arguments[1], vars(main))
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def launch(arguments):
    if "FORK_SERVER" not in os.environ:
        os.execv(sys.executable, [sys.executable, "-u", *arguments])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.environ["FORK_SERVER"])
        message = marshal.dumps((arguments, dict(os.environ), os.getcwd()))
        socket.send_fds(server, [message], [0, 1, 2])
        [status] = server.recv(1)
    sys.exit(status)


if sys.argv[1] == "--serve":
    serve(sys.argv[2])
else:
    launch(sys.argv[1:])
