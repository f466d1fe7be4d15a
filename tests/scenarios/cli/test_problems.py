"""One line for one cause, and docs/problems.md against the messages and alerts that it explains."""

import re
from pathlib import Path

import pytest

from harness import ROOT
from monitoring import ALERTS, RULES

DOCS = ROOT / "docs"
PROBLEMS = (DOCS / "problems.md").read_text()
PLACEHOLDER = r"\b[A-Z]+\b(?<!CPU)"
QUOTED = re.findall(r"^oncecached?: (?:warning: )?(.*)", PROBLEMS, re.MULTILINE)


def is_explained(line):
    patterns = (".+".join(map(re.escape, re.split(PLACEHOLDER, quote))) for quote in QUOTED)
    return any(re.search(f"{pattern}$", line) for pattern in patterns)


def test_quoted_messages_are_in_the_source():
    files = [
        file for folder in ("base", "daemon", "client") for file in (ROOT / folder).rglob("*.c")
    ]
    source = re.sub(r'"\s+"', "", "".join(file.read_text() for file in files))
    # A message is put together from several strings, at these marks.
    pieces = [piece for quote in QUOTED for piece in re.split(f"{PLACEHOLDER}|: |, as ", quote)]
    assert len(pieces) > 30
    assert [piece for piece in pieces if piece.strip(" '") not in source] == []


def test_links_lead_to_sections_and_each_alert_has_its_own():
    monitoring = (DOCS / "monitoring.md").read_text()
    runbooks = re.findall(r"- alert: (\w+).*?runbook_url: (\S+)", RULES.read_text(), re.DOTALL)
    assert {name for name, _ in runbooks} == ALERTS
    assert set(re.findall(r"\[`(Oncecache\w+)`\]\((.*?)\)", monitoring)) == set(runbooks)
    for own, text in ("problems.md", PROBLEMS), ("monitoring.md", monitoring):
        for page, anchor in re.findall(r"\]\(([\w.-]*)#(.*?)\)", text):
            headings = re.findall(r"^#+ (.*)", (DOCS / (page or own)).read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{own} links to {page}#{anchor}"


def lines_of_job(host, **env):
    """What `run` and eight workers print, with --quiet. Each worker has its own program."""
    worker = host.build.program("worker")
    script = f"for i in $(seq 8); do printf 'key p%s\\nfetch\\n' $i | {worker} & done; wait"
    return host.cli("run", "--quiet", "--", "sh", "-c", script, env=env).stderr.splitlines()


@pytest.mark.parametrize(
    "env",
    [
        {"ONCECACHE_SOCKET": "absent"},
        {"ONCECACHE_NAMESPACE": "absent"},
        {"ONCECACHE_NAMESPACE": "readable"},
        {"ONCECACHE_WAIT": "soon"},
    ],
    ids=["no socket", "no namespace", "read-only namespace", "bad variable"],
)
def test_eight_workers_print_one_line_for_one_cause(host, env):
    host.start_daemon("namespace.readable.read=*", "namespace.readable.publish=nobody")
    for _ in "this job", "the next one":
        [line] = lines_of_job(host, **env)
        assert is_explained(line), line


def test_own_daemon_that_will_not_start_is_one_line(host):
    if Path("/run/oncecache/socket").exists():
        pytest.skip("this machine has a system daemon, which the job would use")
    folder = host.env["XDG_CACHE_HOME"] / "oncecache"
    folder.mkdir(mode=0o700, parents=True)
    (folder / "store").write_text("not a folder")
    [line] = lines_of_job(host, ONCECACHE_SOCKET=None)
    assert is_explained(line) and "would not start" in line


def test_every_bad_variable_is_named(host, daemon):
    [line] = lines_of_job(host, ONCECACHE_WAIT="soon", ONCECACHE_TIMEOUT="never")
    assert re.findall(r"ignoring (\w+)", line) == ["ONCECACHE_WAIT", "ONCECACHE_TIMEOUT"]


def test_daemon_that_is_killed_in_a_compile_is_one_line(host):
    daemon = host.start_daemon()
    holder = daemon.holder()
    daemon.kill()
    assert holder.ask("publish lost").startswith("error")
    assert holder.ask("fetch") == "pass unavailable"
    [line] = holder.finish().stderr.splitlines()
    assert line.startswith("could not publish unit: ")


def test_full_disk_is_one_warning_for_all_entries(host):
    daemon = host.start_daemon("store.min_free=32T")
    for name in "abc":
        assert host.worker(name).ask("put code") == "ok"
    daemon.wait_for(writing=0)
    assert daemon.stats()["unwritten"] >= 3
    daemon.stop()
    [line] = daemon.warnings()
    assert is_explained(line), line
