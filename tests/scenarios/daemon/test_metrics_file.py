"""The daemon's totals in metrics.file, which must start at zero and only grow."""

import time

from entries import compile_once
from harness import wait_until


def test_totals_ignore_zeroing_and_what_earlier_daemons_counted(host):
    file = host.folder / "o.prom"
    daemon = host.start_daemon(
        f"metrics.file={file}", "metrics.interval=100ms", "namespace.team.publish=*"
    )

    def misses():
        """In a file that was written after this call began: the daemon's total, and the team's."""
        began = time.time()

        def current():
            lines = file.read_text().splitlines() if file.exists() else []
            samples = dict(line.rsplit(" ", 1) for line in lines if line[0] != "#")
            return float(samples.get("oncecache_metrics_time_seconds", 0)) > began and samples

        samples = wait_until(current, "the file is written again")
        team = samples.get('oncecache_misses_total{cache_namespace="team"}')
        return samples["oncecache_daemon_misses_total"], team

    assert misses() == ("0", None)
    compile_once(daemon, "a")
    compile_once(daemon, "a", namespace="team")
    assert misses() == ("2", "1")
    daemon.cli("stats", "--zero", "--namespace", "team")
    assert misses() == ("2", "0")
    compile_once(daemon, "b", namespace="team")
    assert misses() == ("3", "1")
    daemon.restart()
    assert misses() == ("0", "1")
    compile_once(daemon, "c", namespace="team")
    assert misses() == ("1", "2")
