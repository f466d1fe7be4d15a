"""The dashboard and the alert rules, on a real Prometheus that scrapes real daemons."""

import math
import re

import pytest

from entries import compile_once
from fleets import (
    OTHER_SECRET,
    Fleet,
    publish_on,
    settle,
    wait_for_fleet,
    worker_on,
)
from harness import let_time_pass, wait_until
from monitoring import ALERTS, DASHBOARD, NodeExporter, Prometheus
from python_children import Binding, calling, under_run
from servers_redis import Redis
from wire import content_of

# The suite `packages` installs Prometheus.
pytestmark = pytest.mark.package

# Longer than the test, so that every panel covers all of its events.
WINDOW_MINUTES = 30


def dashboard_values(prometheus, hosts=".*"):
    """What Grafana would show, by panel and legend. Rates are turned back into totals."""
    shown = {}
    for panel in DASHBOARD["panels"]:
        title = panel["title"]
        scale = WINDOW_MINUTES if title.endswith("per minute") else 1
        for target in panel.get("targets", []):
            query = re.sub(r"\$__(range|rate_interval)", f"{WINDOW_MINUTES}m", target["expr"])
            found = prometheus.query(query.replace("$instance", hosts))
            for labels, value in found or [({}, None)]:
                legend = target["legendFormat"]
                legend = labels.get(legend[2:-2], legend)
                shown[f"{title}: {legend}".removesuffix(": ")] = value and value * scale
    return shown


def wait_for_dashboard(prometheus, expected, hosts=".*"):
    """increase() extrapolates by up to a scrape interval, so a total is not exact."""
    shown = {}

    def agrees():
        shown.update(dashboard_values(prometheus, hosts))
        return {name: shown.get(name) for name in expected} == pytest.approx(expected, rel=0.1)

    try:
        wait_until(agrees, "the dashboard shows the events")
    except AssertionError:
        assert {name: shown.get(name) for name in expected} == pytest.approx(expected, rel=0.1)


def verify_a_wrong_entry():
    from oncecache import Key
    from oncecache.adapters import core

    key = Key({"unit": "wrong", "compiler": "c 1", "target": "t"}, name="wrong")
    core.client().fetch(key).publish(b"cached")
    core.client().count_uncached("test.reason")
    found = core.client().fetch(key)
    assert not core.compare(key, found, found.executable.tobytes(), b"fresh")


def test_real_events_reach_every_panel_and_every_alert(host):
    redis = Redis(host).start()
    fleet, url = Fleet(host, redis), f"redis://{redis.authority}"
    exporters = {name: NodeExporter(host).start() for name in "abc"}
    prometheus = Prometheus(host).start(**exporters)
    raised = set()

    def wait_for_alert(name, where):
        raised.add(f"Oncecache{name}")
        wait_until(lambda: (f"Oncecache{name}", where) in prometheus.alerts(), f"{name} is raised")

    def join(name, *settings, **options):
        return fleet.join(*exporters[name].settings, *settings, **options)

    wait_for_alert("NoMetrics", None)
    a, b, c = join("a", "namespace.team.publish=*"), join("b"), join("c", "store.max_size=8M")
    prometheus.wait_for("count(oncecache_daemon_hits_total == 0) == 3")
    wait_until(lambda: not prometheus.alerts(), "healthy hosts raise no alert")

    # A fallback, which is the first thing that its namespace counts.
    a.stop()
    late = worker_on(a, ONCECACHE_NAMESPACE="team")
    assert late.ask("fetch") == "pass unavailable"
    wait_for_alert("DaemonDown", "a")
    wait_for_dashboard(prometheus, {"Daemons up": 2, "Daemons down": 1})
    assert dashboard_values(prometheus)["Hosts whose daemon is down: a"] > 1
    a.start()
    assert late.ask("fetch") == "lease"
    late.kill()
    wait_for_alert("Fallbacks", "a")

    b.process.freeze()
    let_time_pass(11)
    b.process.thaw()
    wait_for_alert("Stalls", "b")
    for daemon in a, b, c:
        wait_for_fleet(daemon, joined=True)

    own = [f"{name}={value or ''}" for name, value in Binding(host).env.items()]
    verifying = under_run(host, "env", *own, *calling(verify_a_wrong_entry), flags=["--verify"])
    assert "1 differed" in host.run(*verifying, env=a.env, status=1).stderr
    wait_for_alert("VerifyDiffers", "a")

    compile_once(a, "shared", compile_ms=5000)
    settle(a)
    compile_once(b, "shared")
    holder = a.holder("long", env=a.env)
    waiter = worker_on(a, "long")
    waiter.send("fetch")
    wait_for_dashboard(prometheus, {"Workers now: compiling": 1, "Workers now: waiting": 1})
    assert [holder.ask("publish once"), waiter.read_line()] == ["ok", "hit once 4"]

    redis.set_cell(fleet.slot(publish_on(a, "code", "forged")), b"junk")
    assert worker_on(b, "forged").ask("lookup") == "miss"
    wait_for_alert("FleetEntriesRefused", url)

    # Zeroing a namespace takes nothing off the totals and adds nothing to them.
    prometheus.wait_for('oncecache_daemon_fleet_refused_total{instance="b"} == 1')
    b.cli("stats", "--zero")
    wait_for_dashboard(
        prometheus,
        {
            "Daemons up": 3,
            "Daemons down": 0,
            "Fallbacks": 1,
            "Fallbacks by host: a": 1,
            "Verify differences": 1,
            "Hit rate": 3 / 9,
            "Failures per minute: fallbacks": 1,
            "Failures per minute: verify differences": 1,
            "Failures per minute: workers that died while compiling": 1,
            "Hits and misses per minute: hits": 3,
            "Hits and misses per minute: misses": 6,
            "Time per minute: compiling for the cache": a.json("stats")["compile_ns"] / 1e9,
            "Uncached compiles by reason: test.reason": 1,
            "Misses by compiler: c": 5,
            "Fleet entries per minute: downloaded": 1,
            "Fleet entries per minute: refused": 1,
            "Hosts in the fleet: connected": 3,
            "Lost the fleet": 0,
        },
    )
    stalled = b.json("stats")["daemon"]
    expected = {"Stalls": stalled["stalls"], "Stalled time by host: b": stalled["stalled_ms"] / 1e3}
    wait_for_dashboard(prometheus, expected | {"Daemons up": 1, "Fallbacks": 0}, hosts="b")

    # The store of c: an entry that does not fit, a flipped byte, and then a full disk.
    c.cli("put", "ab" * 32, host.write("in", "code"), "--name", "the name of it")
    c.cli("put", "cd" * 32, host.write("large", content_of(1, 9 << 20)), status=None)
    wait_for_alert("WritesFail", "c")
    c.stop()
    data = c.store / "data.mdb"
    data.write_bytes(data.read_bytes().replace(b"the name of it", b"\xffhe name of it"))
    c.start()
    c.cli("get", "ab" * 32, "-o", "out", status=None)
    wait_for_alert("Damage", "c")
    c.settings = [*c.settings, "store.min_free=32T"]
    for restarts in 2, 3, 4:
        c.restart()
        prometheus.wait_for(
            f'changes(oncecache_start_time_seconds{{instance="c"}}[1h]) >= {restarts}'
        )
    wait_for_alert("Restarts", "c")
    wait_for_alert("DiskFull", "c")

    c.secret.write_text(OTHER_SECRET)
    c.restart()
    wait_for_alert("FleetSecretDiffers", url)
    wait_for_dashboard(prometheus, {"Full disks": 1, "Secret differs": 1})

    redis.command("CONFIG", "SET", "maxmemory", 1)
    for number in range(11):
        compile_once(b, f"unsent {number}")
    wait_for_alert("FleetRefusesWrites", url)
    expected = {"Hosts in the fleet: writes refused": 1, "Not yet sent to the fleet: keys": 11}
    wait_for_dashboard(prometheus, expected, hosts="b")
    b.cli("rm", "--name", "unsent*", "--yes")
    redis.command("CONFIG", "SET", "maxmemory", 0)
    wait_for_alert("UploadsDropped", url)

    password = host.write("password", "which the server does not have")
    password.chmod(0o600)
    c.settings.append(f"fleet.password_file={password}")
    c.restart()
    wait_for_alert("HostLostFleet", "c")
    # A daemon notices an outage at its next miss.
    redis.kill()
    for daemon in a, b:
        assert worker_on(daemon, "during the outage").ask("lookup") == "miss"
    wait_for_alert("FleetDown", url)
    wait_until(lambda: ("OncecacheHostLostFleet", "c") not in prometheus.alerts(), "one is left")
    wait_for_dashboard(prometheus, {"Lost the fleet": 3, "Hosts in the fleet: lost the fleet": 3})

    c.stop()
    wait_for_alert("DaemonDown", "c")
    shown = dashboard_values(prometheus)
    assert [name for name, value in shown.items() if value is None or math.isnan(value)] == []
    assert 0 < shown["Time to serve a hit: median"] <= shown["Time to serve a hit: 99th percentile"]
    assert 0 < shown["Store in use: average"] <= shown["Store in use: fullest host"] < 1
    assert min(shown["Fleet traffic: downloads"], shown["Fleet traffic: uploads"]) > 0
    hosts = prometheus.api("label/instance/values", **{"match[]": "oncecache_build_info"})
    assert hosts == ["a", "b", "c"]

    exporters["c"].file.unlink()
    wait_for_alert("MetricsVanished", "c")
    assert raised == ALERTS
    for alert in prometheus.api("alerts")["alerts"]:
        assert "<" not in alert["annotations"]["summary"], "Prometheus writes <error ...>"
    [group] = prometheus.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert prometheus.query("max_over_time(node_textfile_scrape_error[1h]) > 0") == []
