"""Each thing that `doctor` checks, broken for real."""

import json
import sys

import pytest

from disks import MIB, fill_up, small_disk
from tools import root_only


def doctor(host, *arguments, status, **options):
    """Its findings by check. By default there is no Python to find."""
    options["env"] = {"PATH": "/nowhere"} | options.get("env", {})
    found = json.loads(host.cli("doctor", "--json", *arguments, status=status, **options).stdout)
    assert all(item["advice"] for item in found if item["state"] in ("warning", "problem"))
    return {item["check"]: item for item in found}


def test_all_is_well(host, daemon):
    states = {check: item["state"] for check, item in doctor(host, status=0).items()}
    assert states == dict.fromkeys(["socket", "versions", "rights", "space"], "ok") | {
        "python": "skipped"
    }


def test_socket_is_missing_stale_or_frozen(host, daemon):
    daemon.process.freeze()
    assert "frozen" in doctor(host, status=1, env={"ONCECACHE_TIMEOUT": "0.5"})["socket"]["advice"]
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
    found = doctor(host, status=0, env={"ONCECACHE_NAMESPACE": "team"}, **user)["rights"]
    assert (found["state"], "may only read team" in found["text"]) == ("warning", True)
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
