"""Fixtures and helpers for the tests of the folder engine."""

import contextlib
import os
import select
import shutil
import signal
from pathlib import Path

import pytest

from engine_driver import ENDLESS_TIMEOUT
from engines import on_engines
from harness import is_running, wait_until
from servers_folder import Folder, children_of, helpers_of

on_folder = on_engines(Folder)
TEAM = 4000
USERS = (4001, 4002)


@pytest.fixture(name="driver")
def driver_fixture(connect, engine):
    return connect(*engine.settings)


@pytest.fixture(name="local")
def local_fixture(host):
    return Folder(host).start()


def blob(number):
    return f"blobs/{number * 37 % 256:02x}-{number}"


def is_idle(driver):
    """Whether the helpers have done what they do after a reply, and wait for a request."""
    recvfrom = {"x86_64": "45", "aarch64": "207"}[os.uname().machine]

    def waits(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if Path(f"/proc/{pid}/syscall").read_text().split()[0] == recvfrom:
                return True
        return not is_running(pid)

    return all(map(waits, helpers_of(driver.process)))


def wait_until_idle(driver):
    wait_until(lambda: is_idle(driver), "its helpers are idle")


def kill_all(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "they have ended")


def kill_spawner(process):
    helpers = helpers_of(process)
    kill_all(children_of(process.pid))
    wait_until(lambda: not any(map(is_running, helpers)), "its helpers have ended")


def snapshot(folder):
    """Every path, with the time of its last change of any kind."""
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def user_driver(host, connect, uid, *settings, before=()):
    program = host.folder / "driver-for-all"
    if not program.exists():
        shutil.copy(host.build.program("engine_driver"), program)
    become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={TEAM}", *before]
    driver = connect(*settings, command=[*become, "sh", "-c", 'umask 77; exec "$@"', "-", program])
    driver.file.touch()
    driver.file.chmod(0o666)
    return driver


class Disturbed:
    """Starts drivers whose helpers have folder_faults.c, and controls the one that pauses."""

    def __init__(self, host, plain_build, connect):
        # ASan refuses to run after another preload.
        host.build = plain_build
        self.connect, self.mark = connect, host.folder / "paused"
        self.env = {"LD_PRELOAD": plain_build.program("libfolder_faults.so")}

    def repeating(self, *settings):
        return self.connect(*settings, env=self.env | {"FOLDER_FAULT_TWICE": 1})

    def pausing(self, step, *settings):
        env = self.env | {"FOLDER_FAULT_PAUSE": step, "FOLDER_FAULT_MARK": self.mark}
        return self.connect(*settings, ENDLESS_TIMEOUT, env=env)

    def pid(self):
        return int(self.mark.read_text() or 0) if self.mark.exists() else 0

    def pauses_before_answer(self, driver):
        def answered():
            return select.select([driver.process.stdout], [], [], 0)[0]

        wait_until(lambda: self.pid() or answered(), "it pauses or answers")
        return not answered()

    def pauses_before_idle(self, driver):
        wait_until(lambda: self.pid() or is_idle(driver), "it pauses or is done")
        return bool(self.pid())

    def resume(self):
        self.mark.unlink(missing_ok=True)

    def kill(self):
        os.kill(self.pid(), signal.SIGKILL)
        self.resume()


@pytest.fixture(name="disturbed")
def disturbed_fixture(host, plain_build, connect):
    return Disturbed(host, plain_build, connect)
