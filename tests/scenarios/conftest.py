"""Fixtures: which build is under test, and a clean host for each scenario."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from disks import Faults
from engines import engine  # noqa: F401
from fleets import Fleet
from harness import ROOT, Build, Host
from servers_s3 import ceph, minio, shared_ceph, shared_minio  # noqa: F401

FOREIGN_PREFIXES = ("ONCECACHE_", "JAX_", "XLA_", "XDG_", "PYTHONPATH")

# Other users must be able to read what the tests make.
os.umask(0o022)

# nohup and `&` have these ignored, which children would inherit. They inherit no handler.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--build", default=ROOT / "build" / "asan", help="the build under test")
    parser.addoption(
        "--plain-build",
        default=ROOT / "build" / "release",
        help="a build without sanitizers, whose library any Python can load",
    )
    parser.addoption("--require-tools", action="store_true", help="fail where a tool is missing")
    parser.addoption("--null-gpu", action="store_true", help="use it even on a host with GPUs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A skip whose reason starts with "needs " is about a tool, which ./dev should have installed.

    Other skips are about the machine or a version, such as not being root, and stay skips.
    """
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and item.config.getoption("--require-tools"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith(("needs ", "could not import ")):
            report.outcome, report.longrepr = "failed", f"a required tool is missing: {reason}"
    return report


@pytest.fixture(scope="session")
def build(request):
    return Build(Path(request.config.getoption("--build")).resolve())


@pytest.fixture(scope="session")
def plain_build(request):
    return Build(Path(request.config.getoption("--plain-build")).resolve())


@pytest.fixture
def host(build, plain_build):
    # Not pytest's tmp_path, which other uids cannot enter.
    folder = Path(tempfile.mkdtemp(prefix="oncecache-test-")).resolve()
    folder.chmod(0o755)
    reports = folder / "sanitizers"
    reports.mkdir()
    reports.chmod(0o777)
    env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_PREFIXES)}
    env |= {
        "ONCECACHE_SOCKET": folder / "daemon.socket",
        "ONCECACHE_LIBRARY": plain_build.library,
        # A sanitized daemon on a crowded test machine is slow, not frozen.
        "ONCECACHE_TIMEOUT": "60s",
        # Nor may its speed decide whether a program is named.
        "ONCECACHE_SLOW_COMPILE": "1h",
        "XDG_CACHE_HOME": folder / "cache",
        "XDG_CONFIG_HOME": folder / "config",
        "JAX_PLATFORMS": "cpu",
        "ASAN_OPTIONS": f"log_path={reports}/asan",
        "UBSAN_OPTIONS": f"log_path={reports}/ubsan:print_stacktrace=1",
        "TSAN_OPTIONS": f"log_path={reports}/tsan:die_after_fork=0:atexit_sleep_ms=0",
    }
    host = Host(build, folder, env)
    yield host
    try:
        host.close()
    finally:
        found = "".join(report.read_text() for report in reports.iterdir())
        shutil.rmtree(folder)
        assert not found, found


@pytest.fixture
def daemon(host):
    return host.start_daemon()


@pytest.fixture
def faults(host, plain_build):
    faults = Faults(host, plain_build)
    yield faults
    faults.clear()


@pytest.fixture
def fleet(host, engine):  # noqa: F811
    return Fleet(host, engine)
