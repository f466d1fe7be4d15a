"""Fetch, load, reject and retry: the same scenarios through the C call and the Python binding."""

import signal

import pytest

from python_children import Binding


def python_loader(key, front_end="jit"):
    """Answers as worker.c's `load` and `publish` commands do."""
    import oncecache

    def load(entry):
        shown = f"{bytes(entry.executable).decode()} {entry.executable.nbytes}"
        verdict = input(f"loading {shown}\n")
        if verdict != "done":
            raise (MemoryError if verdict == "abort" else ValueError)(verdict)
        return f"hit {shown}"

    client, key = oncecache.Client(), oncecache.Key.from_hex(key, name="unit")
    try:
        found = client.fetch_and_load(key, load, front_end=front_end, propagate=(MemoryError,))
    except (MemoryError, KeyboardInterrupt) as error:
        found = f"error {error!r}"
    if isinstance(found, str):
        print(found)
    else:
        command = input(f"pass {found.pass_reason}\n" if found.pass_reason else "lease\n")
        print({"WON": "ok", "SKIPPED": "skipped"}[found.publish(command.split()[1].encode()).name])


@pytest.fixture(params=["c", "python"])
def start_loader(request, host):
    def start():
        worker = host.worker()
        if request.param == "python":
            return Binding(host).spawn(python_loader, worker.key)
        worker.send("load jit")
        return worker

    return start


def test_a_rejected_hit_is_compiled_once_and_loaded_by_the_others(host, daemon, start_loader):
    host.worker().ask("put bad")
    first, second = start_loader(), start_loader()
    assert first.read_line() == second.read_line() == "loading bad 3"
    assert first.ask("wrong driver") == "lease"
    second.send("wrong driver")
    daemon.wait_for(waiting=1)
    assert first.ask("publish good") == "ok"
    assert second.read_line() == "loading good 4"
    assert second.ask("done") == "hit good 4"
    daemon.expect(rejections=1, leases=1, uncached={})
    [line] = second.finish().stderr.splitlines()
    assert "the cached unit would not load: " in line and line.endswith("wrong driver")


def test_the_second_rejected_hit_ends_in_a_pass_that_does_not_publish(host, daemon, start_loader):
    other = host.worker()
    other.ask("put first")
    loader = start_loader()
    assert loader.read_line() == "loading first 5"
    # The rejection then names a stale id, so the next attempt hits again.
    assert [other.ask("lookup"), other.ask("replace second")] == ["hit first 5", "ok"]
    assert loader.ask("no") == "loading second 6"
    assert loader.ask("no") == "pass will_not_load"
    assert loader.ask("publish mine") == "skipped"
    daemon.expect(entries=0, leases=0, uncached={"jit.will_not_load": 1})
    assert len(loader.finish().stderr.splitlines()) == 1


def test_a_failure_that_is_not_the_entrys_fault_leaves_the_entry(host, daemon, start_loader):
    host.worker().ask("put code")
    loader = start_loader()
    assert loader.read_line() == "loading code 4"
    answer = loader.ask("abort")
    assert answer.startswith("error ") and "abort" in answer
    daemon.expect(entries=1, rejections=0)


def test_a_daemon_that_dies_during_the_load_ends_in_a_pass(host, daemon, start_loader):
    host.worker().ask("put code")
    loader = start_loader()
    assert loader.read_line() == "loading code 4"
    daemon.kill()
    assert loader.ask("no") == "pass unavailable"


def test_ctrl_c_during_a_python_load_rejects_nothing(host, daemon):
    other = host.worker()
    other.ask("put code")
    loader = Binding(host).spawn(python_loader, other.key)
    assert loader.read_line() == "loading code 4"
    loader.send_signal(signal.SIGINT)
    # Ends the read, in case the signal came just before it began.
    loader.stdin.close()
    assert loader.read_line() == "error KeyboardInterrupt()"
    daemon.expect(entries=1, rejections=0)


def test_a_front_end_that_cannot_name_a_counter_is_refused(host, daemon):
    for name in "a/b", "x" * 90:
        assert "is not one short word" in host.worker().ask(f"load {name}")
    daemon.expect(leases=0)


def test_python_rejects_a_bad_hit_whatever_the_front_end_is_called(host, daemon):
    key = host.worker().key
    daemon.cli("put", key, host.write("bad", "bad"))
    loader = Binding(host).spawn(python_loader, key, "my jit")
    assert loader.read_line() == "loading bad 3"
    assert loader.ask("will not load") == "lease"
    daemon.expect(rejections=1, entries=0)
