"""Dump folders: only a holder has one, and only a winner's is kept."""

from pathlib import Path

import pytest

from harness import wait_until_polling
from wire import Wire


def dump(worker, files):
    folder = Path(worker.ask("dump_folder"))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def tree(root):
    """All files below `root`, hidden ones too."""
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def within(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.fixture
def dumps(host):
    return host.folder / "dumps"


def test_winners_files_are_renamed_and_attached(host, daemon, dumps):
    holder = daemon.holder("step", "dumps")
    [waiter] = daemon.queue(1, "step", "elsewhere")
    files = {"before.txt": "1", "passes/after.txt": "2", "empty": ""}
    dump(holder, files)
    assert holder.ask("publish code") == "ok"
    assert waiter.read_line() == "hit code 4"
    assert tree(dumps) == within(f"step-{holder.key[:12]}", files)
    assert not (host.folder / "elsewhere").exists()
    host.cli("dump", holder.key[:12], "out")
    assert tree(host.folder / "out") == within("files", files) | {"ir.txt": "the IR"}


def test_after_a_death_the_dumps_are_the_successors_alone(host, daemon, dumps):
    holder = daemon.holder("step", "dumps")
    [successor] = daemon.queue(1, "step", "dumps")
    dump(holder, {"both.txt": "dead", "only_dead.txt": "dead"})
    holder.kill()
    assert successor.read_line() == "lease"
    dump(successor, {"both.txt": "alive"})
    holder.wait()
    assert successor.ask("publish code") == "ok"
    assert [path.name for path in dumps.iterdir()] == [f"step-{holder.key[:12]}"]
    assert tree(dumps) == {f"step-{holder.key[:12]}/both.txt": "alive"}
    attachments = daemon.json("show", holder.key)["attachments"]
    assert [part["name"] for part in attachments] == ["files/both.txt", "ir.txt"]


def test_losers_folder_goes_but_not_while_it_lives(host, dumps):
    daemon = host.start_daemon("lease.ttl=2s")
    loser = daemon.holder("step", "dumps")
    [winner] = daemon.queue(1, "step", "dumps")
    dump(loser, {"file": "loser"})
    loser.freeze()
    assert winner.read_line() == "lease"
    dump(winner, {"file": "winner"})
    assert winner.ask("publish code") == "ok"
    assert sorted(tree(dumps).values()) == ["loser", "winner"]
    loser.thaw()
    assert loser.ask("publish late") == "exists"
    assert tree(dumps) == {f"step-{winner.key[:12]}/file": "winner"}


def test_failed_compile_keeps_its_files_and_one_given_up_does_not(daemon, dumps):
    worker = daemon.holder("step", "dumps")
    dump(worker, {"file": "given up"})
    worker.ask("give_up")
    assert list(dumps.iterdir()) == []
    assert worker.ask("fetch") == "lease"
    dump(worker, {"file": "failed"})
    worker.ask("fail no")
    assert tree(dumps) == {f"step-{worker.key[:12]}.failed/file": "failed"}


def test_pass_neither_dumps_nor_publishes(host, daemon):
    daemon.holder("step", "dumps")
    passer = host.worker("step", "dumps")
    assert [passer.ask("fetch 0"), passer.ask("dump_folder")] == ["pass no_wait", "none"]
    assert [passer.ask("publish code"), passer.ask("put code")] == ["skipped", "skipped"]
    daemon.expect(entries=0)


def test_without_a_daemon_dumps_go_where_they_would_have(host, dumps):
    worker = host.worker("step", "dumps")
    assert [worker.ask("fetch"), worker.ask("dump_folder")] == ["pass unavailable", str(dumps)]


def test_dumps_are_kept_when_the_daemon_has_gone(daemon, dumps):
    holder = daemon.holder("step", "dumps")
    dump(holder, {"file": "only copy"})
    daemon.kill()
    assert holder.ask("publish code").startswith("error")
    assert tree(dumps) == {f"step-{holder.key[:12]}/file": "only copy"}


def test_recompile_replaces_the_whole_folder(daemon, dumps):
    for token in ("first", "second"):
        holder = daemon.holder("step", "dumps", env={"ONCECACHE_RECOMPILE": token})
        dump(holder, {token: token})
        assert holder.ask("publish code") == "ok"
    assert tree(dumps) == {f"step-{holder.key[:12]}/second": "second"}


def test_forked_child_leaves_the_folder_alone(daemon, dumps):
    holder = daemon.holder("step", "dumps")
    dump(holder, {"file": "parent"})
    assert [holder.ask("fork"), holder.ask("exit")] == ["child", "parent"]
    assert holder.ask("publish code") == "ok"
    assert list(tree(dumps).values()) == ["parent"]


def test_name_cannot_lead_out_of_the_dump_folder(daemon, dumps):
    holder = daemon.holder("../../up", "dumps")
    dump(holder, {"file": "x"})
    holder.ask("publish code")
    assert tree(dumps) == {f"_._.._up-{holder.key[:12]}/file": "x"}


def test_folder_that_cannot_be_made_fails_no_job(host, daemon):
    host.write("dumps", "a file")
    worker = host.worker("step", "dumps")
    assert worker.ask("fetch") == "pass unavailable"
    assert "cannot make the folder" in worker.ask("message")
    daemon.expect(compiling=0)


def test_odd_files_never_fail_a_publish(host, daemon):
    holder = daemon.holder("step", "dumps")
    dump(holder, {"good": "x", "line\nbreak": "x"})
    folder = Path(holder.ask("dump_folder"))
    (folder / "link").symlink_to(host.write("secret", "not a dump"))
    with (folder / "huge").open("wb") as huge:
        huge.truncate(3 << 30)
    assert holder.ask("publish code") == "ok"
    attachments = daemon.json("show", holder.key)["attachments"]
    assert [(part["name"], part["size"], part["state"]) for part in attachments] == [
        ("files/good", 1, "present"),
        ("files/huge", 3 << 30, "left_out"),
        ("ir.txt", 6, "present"),
    ]
    assert "lacks 1 of its 3 attachments" in host.cli("dump", holder.key, "o", status=1).stderr
    assert "not every dump of step is attached" in holder.finish().stderr


@pytest.mark.threads
def test_10000_dump_files_in_one_entry(host, daemon):
    holder = daemon.holder("step", "dumps")
    # More than one batch of a read.
    files = {f"{n % 7}/module_{n:05}.after_pass.txt": f"{n:08}" * 900 for n in range(10_000)}
    dump(holder, files)
    assert holder.ask("publish code") == "ok"
    daemon.restart()
    assert holder.ask("fetch") == "hit code 4"
    assert daemon.stats()["memory_bytes"] < 10_000, "a hit does not touch the attachments"
    assert len(daemon.json("show", holder.key)["attachments"]) == 10_001
    host.cli("dump", holder.key, "out")
    assert tree(host.folder / "out" / "files") == files


@pytest.mark.parametrize("outcome", ["ok", "exists"])
def test_publish_that_a_restart_cuts_off_is_sent_again_and_keeps_its_dumps(host, dumps, outcome):
    old, new = host.start_daemon(), host.start_daemon(name="new")
    holder = old.holder("step", "dumps")
    dump(holder, {"a.txt": "1"})
    if outcome == "exists":
        # As if the old daemon had stored the entry, and stopped before it answered.
        with Wire(new.socket) as client:
            client.put(bytes.fromhex(holder.key), b"code")
    old.process.freeze()
    holder.send("publish code 100000")
    wait_until_polling(holder.pid)
    # As under systemd, the socket never refuses.
    old.socket.unlink()
    old.socket.symlink_to(new.socket)
    old.kill()
    assert holder.read_line() == outcome
    assert holder.ask("lookup") == {"ok": "hit code 100000", "exists": "hit code 4"}[outcome]
    assert tree(dumps) == within(f"step-{holder.key[:12]}", {"a.txt": "1"})
    assert holder.finish().stderr == ""
