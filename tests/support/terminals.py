"""Real terminals: a pseudo-terminal for a command's streams, and tmux for whole screens."""

import contextlib
import os
import pty
import re
import select
import shlex
import shutil

import pytest

from harness import PATIENCE, wait_until


class AtTerminal:
    """A command whose three streams are one terminal."""

    def __init__(self, host, *command, env=None):
        self.master, slave = pty.openpty()
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        env = {"TERM": "xterm", "NO_COLOR": None} | (env or {})
        self.child = host.spawn(*command, env=env, **streams)
        self.shown = b""
        os.close(slave)

    def read_until(self, words=None):
        """Without `words`, to the end."""
        with contextlib.suppress(OSError):
            while words is None or words.encode() not in self.shown:
                assert select.select([self.master], [], [], PATIENCE)[0], self.shown
                self.shown += os.read(self.master, 65536)
        assert words is None or words.encode() in self.shown, self.shown

    def type(self, text):
        os.write(self.master, text.encode())

    def finish(self, status=0):
        self.read_until()
        os.close(self.master)
        assert self.child.wait() == status, self.shown
        return self.shown.decode()


class Screen:
    def __init__(self, host):
        self.host = host

    def tmux(self, *arguments, **options):
        return self.host.run("tmux", "-u", "-S", "tmux.socket", *arguments, **options).stdout

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def text(self):
        return self.tmux("capture-pane", "-p")

    def wait_for(self, *wanted, without=None):
        """Words or compiled patterns. Name all that matters: a frame is drawn in pieces."""
        patterns = [re.escape(each) if isinstance(each, str) else each for each in wanted]

        def whole_screen():
            text = self.text()
            lingers = without is not None and without in text
            return all(re.search(pattern, text) for pattern in patterns) and not lingers and text

        try:
            return wait_until(whole_screen, f"it shows {wanted!r}, without {without!r}")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.text()}") from None


@contextlib.contextmanager
def screen_of(host, *command, width=80, height=24):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    # In the foreground, so that it ends with the test's other children.
    env = {"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh", "TMUX": None}
    server = host.spawn("tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", "-D", env=env)
    wait_until((host.folder / "tmux.socket").exists, "tmux listens")
    screen = Screen(host)
    line = shlex.join(map(str, command)) + "; echo ended with $?; read never"
    screen.tmux("new-session", "-d", "-x", width, "-y", height, line, env=env)
    try:
        yield screen
    finally:
        screen.tmux("kill-server")
        server.wait()
