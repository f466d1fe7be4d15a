"""`oncecache exec` publishes a file only if it is known to be its own command's."""

import fcntl
import os
import signal

import pytest

from containers import needs_containers, spawn_in_container

SM_80, SM_90 = "80" * 32, "90" * 32
HOLD = "echo held; read go"


@pytest.fixture
def work(host):
    folder = host.folder / "work"
    folder.mkdir()
    folder.chmod(0o777)
    return folder


def arguments(key, script, *flags, output="out"):
    return ["exec", "--key", key, "--output", output, *flags, "--", "sh", "-c", script]


def start(host, key, script, *flags):
    work = host.folder / "work"
    command = arguments(key, script, *flags, output=work / "out")
    return host.spawn(host.build.cli, *command, cwd=work)


def held(child):
    assert child.read_line() == "held"
    return child


def resume(child):
    child.send("go")
    return child.finish().stderr


def stored(daemon, key):
    return daemon.cli("get", key, "-o-", status=None).stdout


@needs_containers
@pytest.mark.parametrize("uid", [0, 4321])
@pytest.mark.parametrize(
    "script",
    [
        f"echo sm_80 > out; {HOLD}",
        f"{HOLD}; [ -e out ] || echo sm_80 > out",
        f"echo sm_80 > part; {HOLD}; [ -e out ] || mv part out",
    ],
    ids=["overwritten", "up to date", "intermediate file"],
)
def test_containers_do_not_publish_each_others_output(host, daemon, work, uid, script):
    other_daemon = host.start_daemon(name="other")
    first = held(spawn_in_container(daemon, work, 0, *arguments(SM_80, script)))
    rival = arguments(SM_90, "rm -f part; echo sm_90 > part; mv part out")
    assert "at the same time" in spawn_in_container(other_daemon, work, uid, *rival).finish().stderr
    assert "at the same time" in resume(first)
    assert stored(daemon, SM_80) == ""
    assert os.listdir(work) == ["out"]

    spawn_in_container(daemon, work, 0, *arguments(SM_80, "echo sm_80 > out")).finish()
    assert stored(daemon, SM_80) == "sm_80\n"


@needs_containers
def test_a_hit_in_another_container_is_not_published(host, daemon, work):
    daemon.cli("put", SM_90, host.write("in", "sm_90"))
    first = held(start(host, SM_80, f"{HOLD}; [ -e out ] || echo sm_80 > out", "--sole-writer"))
    spawn_in_container(daemon, work, 0, *arguments(SM_90, "false")).finish()
    assert "at the same time" in resume(first)
    assert stored(daemon, SM_80) == ""


@pytest.mark.parametrize(
    ("script", "rival"),
    [
        (f"echo sm_80 > out; {HOLD}", "echo sm_90 > out"),
        (f"echo sm_80 > out; {HOLD}", "ln -s work/out ../link; echo sm_90 > ../link"),
        (f"echo sm_80 > out; {HOLD}", "ln out ../link; echo sm_90 > ../link"),
        (f"echo sm_80 > out; {HOLD}", "cd ..; mv work old; mkdir work; echo sm_90 > work/out"),
        (f"exec 9> out; echo sm_80 >&9; {HOLD}", "echo sm_90 > new; mv new out"),
        (f"exec 9> out; echo sm_80 >&9; {HOLD}", "rm out; echo sm_90 > out"),
    ],
    ids=["overwritten", "symbolic link", "hard link", "new folder", "renamed over", "made again"],
)
def test_what_a_program_without_oncecache_wrote_is_not_published(host, daemon, work, script, rival):
    first = held(start(host, SM_80, script))
    host.run("sh", "-c", rival, cwd=work)
    assert "not publishing" in resume(first)
    daemon.expect(entries=0)


def test_a_file_that_another_has_open_for_writing_is_not_published(host, daemon, work):
    with (work / "out").open("wb", buffering=0) as rival:
        first = held(start(host, SM_80, f"exec 9> out; echo sm_80 >&9; {HOLD}"))
        rival.write(b"sm_90")
        assert "still open" in resume(first)
    daemon.expect(entries=0)


def test_a_child_of_a_killed_holder_still_counts_as_a_writer(host, daemon, work):
    os.mkfifo(host.folder / "gate")
    script = "(echo held; read go < ../gate; echo sm_90 > out; echo written) & wait"
    killed = held(start(host, SM_90, script))
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    second = held(start(host, SM_80, f"{HOLD}; [ -e out ] || echo sm_80 > out"))
    host.write("gate", "go\n")
    assert killed.read_line() == "written"
    assert "at the same time" in resume(second)
    daemon.expect(entries=0)


def test_a_server_that_a_finished_command_left_does_not_keep_the_lock(host, daemon, work):
    os.mkfifo(host.folder / "gate")
    start(host, SM_90, "echo sm_90 > out; read go < ../gate > /dev/null 2>&1 &").wait()
    start(host, SM_80, "echo sm_80 > out").finish()
    assert stored(daemon, SM_80) == "sm_80\n"


def test_locks_that_another_holds_on_the_folder_cost_only_the_publish(host, daemon, work):
    folder = os.open(work, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    fcntl.lockf(folder, fcntl.LOCK_SH)
    start(host, SM_80, "echo sm_80 > out").finish()
    os.close(folder)
    assert (work / "out").read_text() == "sm_80\n"
    daemon.expect(entries=0)


def test_other_outputs_in_the_folder_do_not_matter(host, daemon, work):
    first = held(start(host, SM_80, f"echo sm_80 > part; {HOLD}; mv part out"))
    host.cli("exec", "--key", SM_90, "--output", "work/other", "--", "touch", "work/other")
    assert not resume(first)
    daemon.expect(entries=2)


@needs_containers
def test_a_folder_that_only_its_owner_may_change_is_no_obstacle(host, daemon, work):
    work.chmod(0o755)
    host.write("work/out", "").chmod(0o666)
    spawn_in_container(daemon, work, 4321, *arguments(SM_80, "echo sm_80 > out")).finish()
    assert host.cli("get", SM_80, "-o-", user=4321).stdout == "sm_80\n"


def test_a_file_that_is_written_twice_needs_a_promise(host, daemon, work):
    script = "printf sm_ > out; printf 80 >> out"
    assert "--sole-writer" in start(host, SM_80, script).finish().stderr
    daemon.expect(entries=0)
    start(host, SM_80, script, "--sole-writer").finish()
    assert stored(daemon, SM_80) == "sm_80"


@needs_containers
def test_a_file_system_that_is_not_known_to_be_local_needs_a_promise(host, daemon, work):
    """hugetlbfs stands in for NFS. It takes no write(), so the output is empty."""

    def run(*flags):
        mount = 'mount -t hugetlbfs none work || exit 99; cd work; exec "$@"'
        command = [host.build.cli, *arguments(SM_80, ": > out", *flags)]
        result = host.run("unshare", "--mount", "sh", "-c", mount, "-", *command, status=None)
        if result.returncode == 99:
            pytest.skip("this kernel has no hugetlbfs")
        return result.stderr

    assert "not on a local file system" in run()
    daemon.expect(entries=0)
    assert not run("--sole-writer")
    daemon.expect(entries=1)
