"""The Python binding while it holds a lease or waits for one."""

import signal

import pytest

from harness import wait_until_polling
from python_children import Binding


@pytest.fixture
def python(host):
    return Binding(host)


def holder():
    """Takes the lease, then leaves its block in the way that stdin names."""
    import oncecache

    key = oncecache.Key.from_hex("cd" * 32)
    try:
        with oncecache.Client().fetch(key) as lease:
            print("holding")
            ending = input()
            if ending == "publish":
                lease.publish(b"from the holder")
            elif ending == "raise":
                raise RuntimeError("out of registers")
            elif ending == "interrupt":
                raise KeyboardInterrupt
    except (RuntimeError, KeyboardInterrupt) as error:
        print(type(error).__name__)
    else:
        print("left")
    # Staying alive shows that the block ended the lease, and not the exit.
    input()


def waiter(wait=None):
    import oncecache

    found = oncecache.Client().fetch(oncecache.Key.from_hex("cd" * 32), wait=wait)
    if isinstance(found, oncecache.Entry):
        print("hit", bytes(found.executable).decode())
    else:
        print(found.pass_reason or "lease", found.pass_message)


def start_holder(python):
    child = python.spawn(holder)
    assert child.read_line() == "holding"
    return child


@pytest.mark.parametrize(
    ("ending", "holder_sees", "waiter_gets", "message"),
    [
        ("publish", "left", "hit", "from the holder"),
        ("raise", "RuntimeError", "holder_failed", "RuntimeError: out of registers"),
        ("interrupt", "KeyboardInterrupt", "lease", ""),
        ("fall through", "left", "lease", ""),
    ],
)
def test_each_way_out_of_the_block_ends_the_lease(
    daemon, python, ending, holder_sees, waiter_gets, message
):
    first, second = start_holder(python), python.spawn(waiter)
    daemon.wait_for(waiting=1)
    assert first.ask(ending) == holder_sees
    outcome, _, said = second.read_line().partition(" ")
    assert outcome == waiter_gets
    assert message in said


def test_a_wait_has_a_limit(daemon, python):
    start_holder(python)
    assert python.run(waiter, 0).stdout.startswith("no_wait")
    assert python.run(waiter, 0.3).stdout.startswith("deadline")


@pytest.mark.parametrize("receiver", ["main thread", "other thread"])
def test_threads_run_and_ctrl_c_works_during_a_wait(daemon, python, receiver):
    def worker(receiver):
        import signal
        import sys
        import threading

        import oncecache

        def echo():
            print(input())
            threading.Event().wait()

        # The GIL now changes hands only when its holder lets go of it.
        sys.setswitchinterval(1000)
        threading.Thread(target=echo, daemon=True).start()
        if receiver == "other thread":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            oncecache.Client().get_or_compile(oncecache.Key.from_hex("cd" * 32), print)
        except KeyboardInterrupt:
            print("interrupted")
            threading.Event().wait()

    start_holder(python)
    child = python.spawn(worker, receiver)
    daemon.wait_for(waiting=1)
    assert child.ask("echo") == "echo"
    child.send_signal(signal.SIGINT)
    assert child.read_line() == "interrupted"
    daemon.wait_for(waiting=0, compiling=1)


def test_threads_that_share_a_client_compile_once(daemon, python):
    def worker():
        from concurrent.futures import ThreadPoolExecutor

        import oncecache

        def get(_):
            entry = client.get_or_compile(key, lambda lease: input().encode())
            return bytes(entry.executable).decode(), entry.hit

        client, key = oncecache.Client(), oncecache.Key.from_hex("cd" * 32)
        with ThreadPoolExecutor(8) as threads:
            print(sorted(threads.map(get, range(8))))

    child = python.spawn(worker)
    daemon.wait_for(waiting=7)
    assert child.ask("code") == str([("code", False)] + [("code", True)] * 7)


def test_a_forked_child_that_leaves_the_block_ends_nothing(daemon, python):
    def worker():
        import os

        import oncecache

        with oncecache.Client().fetch(oncecache.Key.from_hex("cd" * 32)) as lease:
            if child := os.fork():
                print("child left with", os.waitpid(child, 0)[1])
                lease.publish(input().encode())

    first = python.spawn(worker)
    assert first.read_line() == "child left with 0"
    second = python.spawn(waiter)
    daemon.wait_for(waiting=1)
    first.send("the parent's")
    assert second.read_line() == "hit the parent's"


def test_the_holder_dumps_and_a_loader_does_not(host, daemon, python):
    def worker(folder):
        from pathlib import Path

        from oncecache import Client, Dump, Key

        def compile(lease):
            Path(lease.dump_folder("passes"), "first.txt").write_text("dumped")
            return b"code"

        fields = {"unit": "u", "compiler": "c", "target": "t"}
        key = Key(fields, name="kernel", dumps={"passes": Dump("all", folder)})
        Client().get_or_compile(key, compile)
        assert Client().read_attachment(key, "passes/first.txt") == b"dumped"
        print(key.hex[:12])

    short_key = python.run(worker, "dumps").stdout.strip()
    python.run(worker, "elsewhere")
    assert (host.folder / "dumps" / f"kernel-{short_key}" / "first.txt").read_text() == "dumped"
    assert not (host.folder / "elsewhere").exists()


def test_frequent_signals_do_not_hide_that_the_daemon_is_frozen(daemon, python):
    def worker():
        import signal

        from oncecache import Client, Key

        client, key = Client(), Key({"unit": "u", "compiler": "c", "target": "t"})
        input(f"{client.lookup(key)}\n")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        print(client.fetch(key).pass_reason)

    child = python.spawn(worker, env={"ONCECACHE_TIMEOUT": "3s"})
    assert child.read_line() == "None"
    daemon.process.freeze()
    assert child.ask("go") == "unavailable"


@pytest.mark.parametrize("call", ["fetch", "lookup", "publish", "scope"])
def test_ctrl_c_ends_a_wait_for_a_stalled_daemon(daemon, python, call):
    def worker(call):
        import signal

        from oncecache import Client, Key

        client, key = Client(), Key({"unit": "u", "compiler": "c", "target": "t"})
        lease = client.fetch(key)
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        calls = {
            "fetch": lambda: client.fetch(key),
            "lookup": lambda: client.lookup(key),
            "publish": lambda: client.publish_or_log(lease, b"code"),
            "scope": client.scope,
        }
        for attempt in calls[call], client.scope:
            input("ready\n")
            try:
                attempt()
            except KeyboardInterrupt:
                print("interrupted")
        input("ready\n")
        print(bool(client.scope()))

    child = python.spawn(worker, call, env={"ONCECACHE_TIMEOUT": None})
    for attempt in range(2):
        assert child.read_line() == "ready"
        if attempt == 0:
            daemon.process.freeze()
        child.send("go")
        wait_until_polling(child.pid)
        # A handler that raises nothing runs, and the wait goes on.
        child.send_signal(signal.SIGUSR1)
        assert child.read_line() == "handled"
        wait_until_polling(child.pid)
        child.send_signal(signal.SIGINT)
        assert child.read_line() == "interrupted"
    assert child.read_line() == "ready"
    daemon.process.thaw()
    assert child.ask("go") == "True"
    assert child.finish().stderr == ""


def test_draft_is_let_go_as_its_publish_ends_however_that_is(daemon, python):
    def worker():
        from pathlib import Path

        from oncecache import Client, Draft, Error, Key
        from oncecache.adapters import core

        def held():
            files = [str(fd.readlink()) for fd in Path("/proc/self/fd").iterdir() if fd.exists()]
            return "memfd:" in Path("/proc/self/maps").read_text() + "".join(files)

        key, large = Key({"unit": "u", "compiler": "c", "target": "t"}, name="k"), bytes(1 << 20)
        client, kept = Client(), []
        client.get_or_compile(key, lambda _lease: large)
        assert not held()
        refused = Draft(large, parts={"..": b""})
        for publisher, made in (client, refused), (Client(socket="none"), large):
            try:
                publisher.publish(key, made)
            except Error as error:
                kept.append(error)
        assert (len(kept), held()) == (2, False)
        core.publish(key, refused)

    assert python.run(worker).stderr.startswith("oncecache: could not publish k: ")
