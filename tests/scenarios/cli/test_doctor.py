"""Each thing that `doctor` checks, broken for real."""

import errno
import json
import os
import re
import signal
import socket
import sys

import pytest

from disks import KIB, MIB, Faults, fill_up, small_disk
from entries import compile_once
from fleets import settle
from tools import root_only
from wire import content_of

IMPATIENT = {"ONCECACHE_TIMEOUT": "0.5"}
OWN_DAEMON = {"ONCECACHE_SOCKET": None}


def doctor(host, *arguments, status, **options):
    """Its findings by check. By default there is no Python to find."""
    options["env"] = {"PATH": "/nowhere"} | options.get("env", {})
    found = json.loads(host.cli("doctor", "--json", *arguments, status=status, **options).stdout)
    assert all(item["advice"] for item in found if item["state"] in ("warning", "problem"))
    return {item["check"]: item for item in found}


def test_all_is_well_and_stays_as_it_was(host, daemon):
    compile_once(daemon, "step")
    before = daemon.stats(), daemon.json("ls"), daemon.json("explain")
    found = doctor(host, status=0, env={"CUDA_HOME": None})
    states = {check: item["state"] for check, item in found.items()}
    assert states == dict.fromkeys(["socket", "versions", "rights", "space", "roundtrip"], "ok") | {
        "nvcc": "skipped",
        # A sanitized build has no NVRTC cache.
        "nvrtc": "ok" if any(host.build.folder.glob("lib/*/*-nvrtc.so")) else "skipped",
        "python": "skipped",
    }
    assert (daemon.stats(), daemon.json("ls"), daemon.json("explain")) == before


def test_round_trip_evicts_nothing(host):
    daemon = host.start_daemon("store.max_size_per_user=1M")
    compile_once(daemon, "large", content_of(0, 980 * KIB))
    assert doctor(host, status=0)["roundtrip"]["state"] == "ok"
    for number in range(1000):
        if daemon.stats()["stored_bytes"] > MIB - KIB:
            break
        compile_once(daemon, f"p{number}")
    assert "at its quota" in doctor(host, status=0)["roundtrip"]["text"]
    daemon.expect(evictions=0)


def test_round_trip_takes_no_more_connections_than_it_needs(host):
    host.start_daemon("limits.connections=2")
    assert doctor(host, status=0)["roundtrip"]["state"] == "ok"


def test_store_that_takes_no_writes(host, plain_build):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(env=faults.env)
    faults.order(f"from 1 {errno.EROFS}")
    found = doctor(host, status=1)["roundtrip"]
    assert found["state"] == "problem"
    assert re.search("could not be stored: .*Read-only file system", found["text"])
    faults.clear()
    daemon.restart()
    daemon.expect(entries=0)


def test_store_that_takes_only_small_entries(host, plain_build):
    daemon = host.start_daemon(env=Faults(host, plain_build).env | {"FAULT_LARGE_PARTS": "1"})
    compile_once(daemon, "small")
    found = doctor(host, status=1)["roundtrip"]
    assert found["state"] == "problem"
    assert re.search("an entry of 256.0 KiB could not be stored: .*cannot compress", found["text"])
    daemon.expect(entries=1)


def test_disk_that_hangs(host, plain_build):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(env=faults.env)
    faults.order("hang")
    found = doctor(host, status=1, env=IMPATIENT)["roundtrip"]
    assert "disk has not finished in 5.0 s" in found["text"]
    faults.clear()
    daemon.wait_for(writing=0)
    daemon.expect(entries=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_leaves_no_entry(host, plain_build, number):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(env=faults.env)
    faults.order("hang")
    running = host.spawn(host.build.cli, "doctor")
    daemon.wait_for(writing=1)
    os.killpg(running.pid, number)
    running.wait()
    faults.clear()
    # This waits for the last process that has its output open.
    running.finish(-number)
    daemon.expect(entries=0)


@pytest.fixture
def silent_socket(host):
    path = host.folder / "silent"
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        yield path


def test_daemon_that_wakes_as_a_job_would_give_up_is_slow(host, plain_build, silent_socket):
    # ASan refuses to run after another preload.
    host.build = plain_build
    host.start_daemon()
    env = {"LD_PRELOAD": host.build.program("liblost_greeting.so"), "SILENT_SOCKET": silent_socket}
    found = doctor(host, status=None, env=IMPATIENT | env)
    assert re.match("the daemon (was|is) slow", found["socket"]["text"])
    assert "went to the disk and back" in found["roundtrip"]["text"]


def test_daemon_that_stays_silent_is_frozen(host, silent_socket):
    found = doctor(host, status=1, env=IMPATIENT | {"ONCECACHE_SOCKET": silent_socket})["socket"]
    assert ("for 5.0 s" in found["text"], "frozen" in found["advice"]) == (True, True)


def test_own_daemon_that_cannot_start_is_told_from_one_that_is_slow_to(host):
    settings = host.folder / "config" / "oncecache" / "oncecached.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("lease.tll = 1s\n")
    text = doctor(host, status=1, env=OWN_DAEMON)["socket"]["text"]
    assert re.search("cannot start: .*conf:1: there is no setting 'lease.tll'", text)

    settings.unlink()
    host.start_daemon(store=host.folder / "cache" / "oncecache" / "store")
    assert "slow to start or to stop" in doctor(host, status=1, env=OWN_DAEMON)["socket"]["text"]


def test_socket_is_missing_stale_or_frozen(host, daemon):
    daemon.process.freeze()
    found = doctor(host, status=1, env=IMPATIENT)["socket"]
    assert "frozen" in found["advice"]
    assert f"process {daemon.process.pid} is stopped" in found["text"]
    daemon.kill()
    assert "a restart replaces" in doctor(host, status=1)["socket"]["advice"]
    daemon.socket.unlink()
    assert "unset ONCECACHE_SOCKET" in doctor(host, status=1)["socket"]["advice"]
    daemon.socket.mkdir()
    assert "the socket itself" in doctor(host, status=1)["socket"]["advice"]


@root_only
def test_rights(host):
    daemon = host.start_daemon("namespace.team.read=*")
    user = {"user": 12001, "group": 12001}
    found = doctor(host, status=0, env={"ONCECACHE_NAMESPACE": "team"}, **user)
    assert found["rights"]["state"] == "warning"
    assert "may only read team" in found["rights"]["text"]
    assert "and back in your private namespace" in found["roundtrip"]["text"]
    found = doctor(host, status=1, env={"ONCECACHE_NAMESPACE": "taem"}, **user)["rights"]
    assert "no namespace 'taem'" in found["text"]
    daemon.socket.chmod(0o600)
    assert "write rights" in doctor(host, status=1, **user)["socket"]["advice"]


def test_full_disk(host):
    with small_disk(host, 16 * MIB) as disk:
        daemon = host.start_daemon(store=disk / "store")
        fill_up(disk)
        assert "nearly full" in doctor(host, status=1)["space"]["text"]
        daemon.stop()


def test_mistyped_variable_and_python(host, daemon):
    found = doctor(host, "--python=pythno", status=1, env={"ONCECACHE_WAIT": "soon"})
    assert "ONCECACHE_WAIT" in found["settings"]["text"]
    assert found["python"]["text"] == "there is no pythno"

    wrapper = host.write("isolated", f'#!/bin/sh\nexec {sys.executable} -I "$@"\n')
    wrapper.chmod(0o755)
    found = doctor(host, "--python", wrapper, status=1)["python"]
    assert "No module named 'oncecache'" in found["text"]


@pytest.mark.jax
def test_jax_engages_unless_it_is_turned_off(host, daemon):
    python = ["--python", sys.executable]
    assert doctor(host, *python, status=0)["jax"]["state"] == "ok"
    found = doctor(host, *python, status=1, env={"JAX_ENABLE_COMPILATION_CACHE": "false"})
    assert found["jax"]["state"] == "problem"
    assert "JAX_ENABLE_COMPILATION_CACHE" in found["jax"]["advice"]
    daemon.expect(entries=0, uncached={})


def test_round_trip_stays_out_of_the_fleet(host, fleet):
    daemon = fleet.join()
    before = daemon.stats()
    found = doctor(host, status=0, env=daemon.env)["roundtrip"]
    assert "entries of 1.0 KiB and 256.0 KiB went to the disk and back" in found["text"]
    settle(daemon)
    assert daemon.stats() | {"fleet": None} == before | {"fleet": None}
