"""Jobs and daemons under memory limits.

These run on this machine's cgroup v1 if it has that, and the last ones run them again under v2.
"""

import os
import re
import resource
from pathlib import Path

import pytest

from cgroups import cgroup_for
from disks import MIB
from guest import INSIDE, Guest, needs_qemu
from harness import wait_until
from python_children import Binding, calling, under_run
from wire import ATTACH, DONE, PUBLISHED, Wire, content_of, key_of, memfd, part, publish

SIZE = 32 * MIB
# Half as much again as a limit of 256M.
COUNT = 12


@pytest.fixture
def cgroup(host, plain_build):
    # Sanitizers keep what is freed.
    host.build = plain_build
    with cgroup_for(host) as top:
        yield top


def publisher(count, size):
    import os

    import oncecache

    client, code = oncecache.Client(), bytearray(os.urandom(size))
    for number in range(count):
        key = oncecache.Key({"unit": str(number), "compiler": "c", "target": "t"})
        assert client.get_or_compile(key, lambda _: code).executable[-8:] == code[-8:]
    print("done")
    input()


def read_line_patiently(child):
    """A hundred entries take the guest longer than any other wait."""
    line = child.stdout.readline()
    assert line, child.finish(None)
    return line.strip()


def assert_job_finishes_and_keeps_nothing(host, cgroup, daemon, count):
    job_cgroup = cgroup.child("job", "256M")
    command = calling(publisher, count, SIZE)
    job = host.spawn(*command, env=Binding(host).env, preexec_fn=job_cgroup.enter)
    assert read_line_patiently(job) == "done"
    daemon.expect(publishes=count)
    wait_until(lambda: job_cgroup.shared_bytes() < MIB, "nothing is charged to the job")
    assert job_cgroup.kills() == 0
    # A slow disk would take minutes to write the rest.
    daemon.kill()


def test_job_is_not_charged_for_what_it_has_published(host, cgroup):
    assert_job_finishes_and_keeps_nothing(
        host, cgroup, host.start_daemon(), 100 if INSIDE else COUNT
    )


def test_job_and_daemon_survive_with_a_small_limit_each(host, cgroup):
    own = cgroup.child("daemon", "256M")
    daemon = host.start_daemon(preexec_fn=own.enter)
    assert (
        "cut to 85.3 MiB, as the memory limit of the daemon's cgroup is" in daemon.log.read_text()
    )
    assert_job_finishes_and_keeps_nothing(host, cgroup, daemon, COUNT)
    assert own.kills() == 0


def test_job_is_not_killed_while_the_disk_hangs(host, cgroup, faults):
    job_cgroup = cgroup.child("job", "256M")
    daemon = host.start_daemon(env=faults.env, preexec_fn=cgroup.child("daemon", "128M").enter)
    faults.order("hang")
    job = host.worker(preexec_fn=job_cgroup.enter)
    for number in range(8):
        job.ask(f"key unit{number}")
        assert job.ask(f"put code {SIZE}") == "ok"
    # Only the entry whose write has begun.
    wait_until(lambda: job_cgroup.shared_bytes() < SIZE + MIB, "the others are let go")
    faults.clear()
    wait_until(lambda: job_cgroup.shared_bytes() < MIB, "nothing is charged to the job")
    assert daemon.stats()["entries"] >= 1


def test_job_that_starts_its_own_daemon_inside_its_limit(host, cgroup):
    # The limit is on an ancestor, as under Slurm.
    job_cgroup = cgroup.child("job", "256M")
    step = job_cgroup.child("step")
    command = under_run(host, *calling(publisher, COUNT, SIZE))
    job = host.spawn(*command, env={"ONCECACHE_SOCKET": None}, preexec_fn=step.enter)
    assert read_line_patiently(job) == "done"
    wait_until(lambda: job_cgroup.shared_bytes() < MIB, "the daemon has let go of the entries")
    job.send("")
    assert f"{COUNT} compiled" in job.finish().stderr
    log = (host.folder / "cache/oncecache/log").read_text()
    assert "cut to 16.0 MiB, as the memory limit of the cgroup, which other processes share" in log
    assert step.kills() == 0


def test_daemon_gives_way_to_a_job_that_grows(host, cgroup):
    def grow():
        held = []
        while input():
            held.append(bytearray(b"x") * (32 << 20))
            print("grown")

    shared = cgroup.child("job", "1G")
    job = host.spawn(*calling(grow), preexec_fn=shared.enter)
    daemon = host.start_daemon(preexec_fn=shared.enter)
    assert host.worker().ask(f"put code {60 * MIB}") == "ok"
    daemon.wait_for(writing=0)
    assert daemon.stats()["memory_bytes"] > 60 * MIB
    assert {job.ask("more") for _ in range(29)} == {"grown"}
    daemon.wait_for(memory_bytes=0)
    # This would not fit beside the entry.
    assert {job.ask("more") for _ in range(2)} == {"grown"}
    assert shared.kills() == 0


def test_daemon_notices_a_job_that_joins_its_cgroup_and_leaves(host, cgroup):
    own = cgroup.child("daemon", "384M")
    daemon = host.start_daemon(preexec_fn=own.enter)
    job = host.worker(preexec_fn=own.enter)
    daemon.wait_for_log("cut to 24.0 MiB")
    job.finish()
    wait_until(lambda: daemon.log.read_text().count("cut to 128.0 MiB") == 2, "it is alone again")


def test_job_that_has_just_joined_the_daemons_cgroup_gets_its_hit(host, cgroup):
    def fetch_when_nearly_full(size):
        import oncecache

        key = oncecache.Key({"unit": "0", "compiler": "c", "target": "t"})
        held = bytearray(b"x") * (200 << 20)
        assert len(oncecache.Client().lookup(key).executable) == size < len(held)

    daemon, size = host.start_daemon(), 24 * MIB
    assert Binding(host).spawn(publisher, 1, size).read_line() == "done"
    daemon.stop()
    own = cgroup.child("daemon", "256M")
    daemon.start(preexec_fn=own.enter)
    host.run(*calling(fetch_when_nearly_full, size), env=Binding(host).env, preexec_fn=own.enter)
    assert own.kills() == 0


def test_small_entries_that_are_dropped_leave_the_cgroup(host, cgroup):
    shared = cgroup.child("job", "256M")
    host.spawn("cat", preexec_fn=shared.enter)
    daemon = host.start_daemon(preexec_fn=shared.enter)
    with Wire(daemon.socket) as client:
        for number in range(1500):
            client.put(key_of(number), os.urandom(50_000), durable=False)
    wait_until(lambda: shared.heap_bytes() < 48 * MIB, "the heap has shrunk with the entries")
    assert daemon.stats()["entries"] == 1500


@pytest.mark.parametrize("company", ["none", "an init process"])
def test_workers_that_keep_their_hits_do_not_get_the_daemon_killed(host, cgroup, company):
    daemon = host.start_daemon()
    workers = [host.worker(f"unit{number}") for number in range(12)]
    for number, worker in enumerate(workers):
        assert worker.ask(f"put code{number} {SIZE}") == "ok"
    daemon.stop()
    own = cgroup.child("daemon", "256M")
    if company != "none":
        host.spawn("cat", preexec_fn=own.enter)
    daemon.start(preexec_fn=own.enter)
    for worker in workers:
        worker.send("fetch")
    for number, worker in enumerate(workers):
        assert worker.read_line() == f"hit code{number} {SIZE}", worker.ask("message")
    assert own.kills() == 0


def test_job_is_not_charged_for_the_hits_that_another_job_keeps(host, cgroup):
    first = cgroup.child("first", "256M")
    worker = host.worker(preexec_fn=first.child("step").enter)
    daemon = host.start_daemon(preexec_fn=first.child("launcher").enter)
    assert worker.ask("put code") == "ok"
    other = host.worker("other", preexec_fn=cgroup.child("first-but-not-within").enter)
    assert [other.ask(f"put code {SIZE}"), other.ask("fetch")] == ["ok", f"hit code {SIZE}"]
    daemon.wait_for(writing=0)
    wait_until(lambda: first.shared_bytes() < MIB, "nothing is charged to the first job")

    # Its own workers still share the daemon's copy.
    worker.ask("key other")
    assert worker.ask("fetch") == f"hit code {SIZE}"
    assert "memfd" in Path(f"/proc/{worker.pid}/maps").read_text()


def test_entry_that_is_larger_than_the_daemons_limit_is_stored_and_its_hit_refused(host, cgroup):
    own = cgroup.child("daemon", "128M")
    daemon = host.start_daemon(preexec_fn=own.enter)
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    assert holder.ask(f"publish code {160 * MIB}") == "ok"
    assert waiter.read_line() == f"hit code {160 * MIB}"
    daemon.wait_for(writing=0, entries=1, memory_bytes=0)
    assert holder.ask("fetch") == "pass unavailable"
    assert "too little memory free for 160.0 MiB: its limit is 128.0 MiB" in holder.ask("message")
    daemon.wait_for_log("cannot load")
    key = daemon.json("ls")[0]["key"][:12]
    assert f"cannot export {key}" in daemon.cli("export", "a.tar.zst", status=4).stderr

    own.set_limit("1G")
    daemon.wait_for_log("cut to 341.3 MiB")
    assert holder.ask("fetch") == f"hit code {160 * MIB}"


def test_sixteen_workers_share_one_copy_that_is_not_the_publishers(host, cgroup):
    publishing, own, waiting = (cgroup.child(name) for name in ("holder", "daemon", "waiters"))
    daemon = host.start_daemon(preexec_fn=own.enter)
    holder = daemon.holder(preexec_fn=publishing.enter)
    workers = daemon.queue(8, preexec_fn=waiting.enter)
    assert holder.ask(f"publish code {SIZE}") == "ok"
    daemon.wait_for(writing=0)
    workers += [host.worker(preexec_fn=waiting.enter) for _ in range(8)]
    for worker in workers[8:]:
        worker.send("fetch")
    assert {worker.read_line() for worker in workers} == {f"hit code {SIZE}"}
    wait_until(
        lambda: [round(one.shared_bytes() / SIZE, 1) for one in cgroup.children] == [0, 1, 0],
        "there is one copy, and it is the daemon's",
    )


@pytest.mark.threads
@pytest.mark.parametrize("same_cgroup", [True, False])
def test_daemon_keeps_a_publishers_memfd_only_within_its_own_cgroup(host, same_cgroup):
    key, code = key_of("unit"), content_of("code", MIB)
    with cgroup_for(host) as cgroup:
        daemon = host.start_daemon(preexec_fn=None if same_cgroup else cgroup.enter)
        with Wire(daemon.socket) as client:
            for message, reply in [
                ({ATTACH: {1: part("ir", MIB)}}, DONE),
                (publish(key, part("executable", MIB)), PUBLISHED),
            ]:
                client.send_with_descriptors(message, MIB, [memfd(MIB, content=code)])
                assert client.reply()[0] == reply
            daemon.wait_for(writing=0)
            assert client.get(key) == code
        daemon.expect(disk_reads=0)
        mapped = Path(f"/proc/{daemon.process.pid}/maps").read_text()
        assert re.findall(r"memfd:(\w+)", mapped) == ["test" if same_cgroup else "oncecache"]


def test_address_space_limit_evicts_nothing(host, plain_build):
    host.build = plain_build
    daemon = host.start_daemon()
    with Wire(daemon.socket) as client:
        for number in range(5):
            client.put(key_of(number), os.urandom(SIZE))
        client.put(key_of("small"), content_of("small", MIB))
    daemon.stop()

    daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (600 * MIB,) * 2))
    assert "cut to 75.0 MiB, as the address-space limit" in daemon.log.read_text()
    refusal = daemon.cli("put", key_of("new").hex(), host.write("in", "x"), status=4).stderr
    assert "address-space limit" in refusal
    daemon.cli("gc")
    with Wire(daemon.socket) as client:
        assert client.get(key_of("small")) == content_of("small", MIB)
    daemon.expect(evictions=0)
    daemon.stop()

    # The store is larger than this.
    command = [host.build.daemon, "--socket", daemon.socket, "--store", daemon.store]
    assert (
        "address-space limit" in host.run("prlimit", f"--as={150 * MIB}", *command, status=4).stderr
    )
    daemon.start()
    daemon.expect(entries=6)


def test_threads_leave_room_for_hits_under_an_address_space_limit(host, faults):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (350 * MIB,) * 2)

    daemon = host.start_daemon(env=faults.env, preexec_fn=limit)
    with Wire(daemon.socket) as client:
        client.put(key_of("large"), content_of("large", SIZE))
    daemon.stop()
    daemon.start(env=faults.env, preexec_fn=limit)
    faults.order("slow reads")
    workers = [host.worker(f"unit{number}") for number in range(16)]
    for worker in workers:
        worker.send("fetch")
    threads = Path(f"/proc/{daemon.process.pid}/task")
    wait_until(lambda: len(list(threads.iterdir())) > 16, "each fetch has a thread")
    faults.clear()
    assert {worker.read_line() for worker in workers} == {"lease"}
    with Wire(daemon.socket) as client:
        assert client.get(key_of("large")) == content_of("large", SIZE)


@pytest.mark.guest
@needs_qemu
def test_all_under_cgroup_v2(request):
    printed = Guest(memory="3G").pytest(request.config, "-m", "not guest", __file__)
    assert "skipped" not in printed.splitlines()[-1]


@pytest.mark.guest
@needs_qemu
def test_jobs_under_cgroup_v2_on_a_slow_disk(request):
    guest = Guest(memory="3G", write_bytes_per_s=4 * MIB)
    printed = guest.pytest(
        request.config, "-k", "not_charged or limit_each or inside_its_limit", __file__
    )
    assert "4 passed" in printed.splitlines()[-1]
