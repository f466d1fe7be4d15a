"""When each alert fires, and when it does not, by `promtool test rules` on invented series.

A series has one sample a minute, in promtool's notation: `0x9` is ten zeros, `0+60x9` counts up.
"""

import json
import re

import pytest

from monitoring import ALERTS, RULES
from tools import needs

# The suite `packages` installs Prometheus.
pytestmark = [pytest.mark.package, needs("promtool")]

HEALTHY = {
    "start_time_seconds": "-100000x200",
    "metrics_time_seconds": "0+60x200",
    "metrics_interval_seconds": "15x200",
    "fleet_info": "1x200",
    "fleet_up": "1x200",
    "up": "1x200",
}
OFF_FROM_10 = "1x9 0x190"
ON_FROM_10 = "0x9 1x190"
STOPPED_AT_10 = {"metrics_time_seconds": "0+60x10 600x190"}
RESTARTED_AT_10 = {"start_time_seconds": "-100000x9 590x190"}


def machine(name="a", fleet="redis://one", **changes):
    series = []
    for metric, values in (HEALTHY | changes).items():
        labels = f'job="node",instance="{name}"' + f',fleet="{fleet}"' * (metric == "fleet_info")
        prefix = "" if metric == "up" else "oncecache_"
        series.append({"series": f"{prefix}{metric}{{{labels}}}", "values": values})
    return series


def machines(count, prefix="h", **changes):
    return [series for number in range(count) for series in machine(f"{prefix}{number}", **changes)]


def case(series, **minutes):
    """`at_25="Name@a Other@redis://one"` are all the alerts that fire at minute 25."""
    return series, {int(name[3:]): alerts.split() for name, alerts in minutes.items()}


def counter_cases(alert, metric, step=1):
    """The ways in which a counter can fool increase()."""
    return {
        f"{metric} grows": case(
            machine(**{metric: f"0x9 {step}x190"}), at_9="", at_11=alert, at_65=alert, at_75=""
        ),
        f"{metric} is old": case(machine(**{metric: "500x200"}), at_1="", at_30=""),
        f"{metric} goes to zero at a restart": case(
            machine(**{metric: "500x9 0x190"}, **RESTARTED_AT_10), at_11="", at_75=""
        ),
        f"{metric} has its old value again before the first scrape": case(
            machine(**{metric: f"{step}x200"}, **RESTARTED_AT_10), at_9="", at_11=alert, at_75=""
        ),
        f"{metric} first appears above zero": case(
            machine(**{metric: f"_x10 {step}x190"}, start_time_seconds="_x10 590x190"),
            at_11=alert,
            at_75="",
        ),
    }


CASES = {
    "healthy": case(machines(3), at_30=""),
    **counter_cases("Fallbacks@a", "daemon_fallbacks_total"),
    **counter_cases("VerifyDiffers@a", "daemon_differing_hits_total"),
    **counter_cases("Damage@a", "daemon_damaged_total"),
    **counter_cases("WritesFail@a", "daemon_unwritten_total"),
    **counter_cases("Stalls@a", "stalled_seconds_total", step=20),
    **counter_cases("UploadsDropped@redis://one", "daemon_fleet_uploads_dropped_total", step=20),
    **counter_cases("FleetEntriesRefused@redis://one", "daemon_fleet_refused_total"),
    "a short stall, and a few dropped uploads": case(
        machine(stalled_seconds_total="0x9 3x190", daemon_fleet_uploads_dropped_total="0x9 3x190"),
        at_30="",
    ),
    "a stopped daemon raises nothing else, whatever its last file says": case(
        machine(**STOPPED_AT_10, fleet_up=OFF_FROM_10, disk_full=ON_FROM_10),
        at_14="",
        at_40="DaemonDown@a",
    ),
    "a long metrics.interval": case(
        machine(metrics_time_seconds="0x9 600x9 1200x9", metrics_interval_seconds="600x200"),
        at_29="",
    ),
    "the file is deleted": case(
        machine(start_time_seconds="-100000x9 stale"), at_15="", at_25="MetricsVanished@a"
    ),
    "the host is switched off": case(
        machine(start_time_seconds="-100000x9 stale", up=OFF_FROM_10), at_25=""
    ),
    "no host has the file": case([], at_10="", at_20="NoMetrics@"),
    "three restarts, and a fourth": case(
        machine(start_time_seconds="0 60 120 180x9 780x190"), at_10="", at_15="Restarts@a", at_70=""
    ),
    "a full disk, on which writes fail": case(
        machine(disk_full="0x9 1x29 0x100", daemon_unwritten_total="0x9 1+1x28 29x100"),
        at_20="",
        at_30="DiskFull@a",
        at_45="",
    ),
    "a short outage": case(machines(3, fleet_up="1x9 0x2 1x100"), at_12="", at_20=""),
    "500 hosts lose the fleet, and two are slow to rejoin": case(
        machines(498, fleet_up="1x9 0x14 1x20") + machines(2, "slow", fleet_up="1x9 0x19 1x20"),
        at_12="",
        at_24="FleetDown@redis://one",
        at_29="",
    ),
    "a rack loses the fleet": case(
        machines(11, "rack", fleet_up=OFF_FROM_10) + machines(30), at_25="FleetDown@redis://one"
    ),
    "one host loses one fleet, and another fleet is down": case(
        machine(fleet_up=OFF_FROM_10)
        + machines(2)
        + machines(2, "other", fleet="s3://two", fleet_up=OFF_FROM_10),
        at_17="FleetDown@s3://two",
        at_25="FleetDown@s3://two HostLostFleet@a",
    ),
    "the engine is full": case(
        machines(20, fleet_refuses_writes=ON_FROM_10),
        at_15="",
        at_25="FleetRefusesWrites@redis://one",
    ),
    "secrets differ, so entries are refused": case(
        machines(20, fleet_secret_differs=ON_FROM_10, daemon_fleet_refused_total="0x9 1+1x190"),
        at_20="",
        at_30="FleetSecretDiffers@redis://one",
    ),
}


# Every firing alert, as "Name@host" or "Name@fleet", so that one alert too many also fails.
FIRING = """count by (alert) (label_join(
    ALERTS{alertstate="firing",instance!=""}
    or label_replace(ALERTS{alertstate="firing",instance=""}, "instance", "$1", "fleet", "(.*)"),
    "alert", "@", "alertname", "instance"))"""


def firing_test(minute, alerts):
    samples = [{"labels": f'{{alert="Oncecache{alert}"}}', "value": 1} for alert in alerts]
    return {"eval_time": f"{minute}m", "expr": FIRING, "exp_samples": samples}


def test_alerts_fire_when_they_should_and_not_otherwise(host):
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [firing_test(*each) for each in expected.items()],
        }
        for name, (series, expected) in CASES.items()
    ]
    file = host.write("tests.yml", json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    host.run("promtool", "check", "rules", RULES)
    host.run("promtool", "test", "rules", file)
    assert set(re.findall(r"(Oncecache\w+)@", file.read_text())) == ALERTS
