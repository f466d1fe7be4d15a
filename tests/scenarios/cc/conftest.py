"""The wrapper's scenarios share one daemon, so that each compiler's files are hashed only once."""

import os

import pytest

from cc_projects import SharedDaemon
from harness import Host


@pytest.fixture(scope="session")
def cc_daemon(build, tmp_path_factory):
    """A sanitizer's report goes to the daemon's log, and fails its stop."""
    folder = tmp_path_factory.mktemp("cc")
    host = Host(build, folder, {"PATH": os.environ["PATH"], "XDG_CONFIG_HOME": folder})
    yield host.start_daemon()
    host.close()


@pytest.fixture
def daemon(host, cc_daemon, plain_build):
    """A test that stops its daemon, or runs as another user, calls host.start_daemon() instead."""
    return SharedDaemon(host, cc_daemon, plain_build.cli)
