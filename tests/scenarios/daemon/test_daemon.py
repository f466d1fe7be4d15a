"""Starting and stopping oncecached."""

import pytest

from wire import Wire


def run_daemon(host, *arguments, status):
    return host.run(host.build.daemon, *arguments, status=status)


def test_second_daemon_is_refused_the_store_and_the_socket(host, daemon):
    result = run_daemon(host, "--socket", "other", "--store", daemon.store, status=4)
    assert "another oncecached is using it" in result.stderr
    result = run_daemon(host, "--socket", daemon.socket, "--store", "other", status=4)
    assert "another daemon is listening" in result.stderr
    daemon.expect(entries=0)


def test_file_in_the_sockets_place_is_left_alone(host):
    precious = host.write("precious", "data")
    result = run_daemon(host, "--socket", precious, "--store", "store", status=4)
    assert "is not a socket" in result.stderr
    assert precious.read_text() == "data"


def test_clean_stop_removes_the_socket(daemon):
    daemon.stop()
    assert not daemon.socket.exists()


def test_socket_path_may_be_long(host):
    (host.folder / ("x" * 150)).mkdir()
    daemon = host.start_daemon(name="x" * 150 + "/daemon")
    assert daemon.json("stats")["entries"] == 0


def test_idle_daemon_exits_but_not_under_a_client(host):
    daemon = host.start_daemon("server.idle_exit=2s")
    with Wire(daemon.socket):
        # A second one, started later, serves as the clock.
        assert host.start_daemon("server.idle_exit=2s", name="clock").process.wait() == 0
        assert daemon.process.poll() is None
    daemon.process.finish()


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--set=store.max_size=lots", "store.max_size: 'lots' is not a size"),
        ("--set=lease.tll=1s", "there is no setting 'lease.tll'"),
        ("--set=lease.ttl", "takes SECTION.KEY=VALUE"),
        ("--config=missing.conf", "cannot read missing.conf"),
        ("--frobnicate", "unknown option"),
    ],
)
def test_bad_setting_is_named(host, argument, words):
    assert words in run_daemon(host, "--check-config", argument, status=2).stderr


def test_check_config_starts_nothing(host):
    host.write("good.conf", "[store]\npath = store\n[server]\nsocket = socket\n")
    run_daemon(host, "--config", "good.conf", "--check-config", status=0)
    assert not (host.folder / "store").exists()
