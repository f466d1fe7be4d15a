"""A real Prometheus and node_exporter on loopback, and the files of monitoring/."""

import json
import re
import urllib.parse
import urllib.request

from harness import PATIENCE, ROOT, wait_until
from servers import Server

RULES = ROOT / "monitoring" / "alerts.yml"
DASHBOARD = json.loads((ROOT / "monitoring" / "dashboard.json").read_text())
ALERTS = set(re.findall(r"- alert: (\w+)", RULES.read_text()))


class WebServer(Server):
    def read(self, path, **parameters):
        url = f"http://{self.authority}{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=PATIENCE) as response:
            return response.read()


class NodeExporter(WebServer):
    """One host's exporter, with only the textfile collector. `settings` are for its daemon."""

    program = "prometheus-node-exporter"

    def start(self):
        self.file = self.folder / "oncecache.prom"
        self.settings = [f"metrics.file={self.file}", "metrics.interval=250ms"]
        return self.launch(
            f"--web.listen-address={self.authority}",
            "--web.disable-exporter-metrics",
            "--collector.disable-defaults",
            "--collector.textfile",
            f"--collector.textfile.directory={self.folder}",
        )

    def answers(self):
        return self.read("/metrics")


class Prometheus(WebServer):
    program = "prometheus"

    def start(self, **exporters):
        """Scrapes these exporters, each under its name as `instance`, and evaluates our rules."""
        targets = [
            {"targets": [exporter.authority], "labels": {"instance": name}}
            for name, exporter in exporters.items()
        ]
        settings = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "node", "static_configs": targets}],
        }
        (self.folder / "settings.yml").write_text(json.dumps(settings))
        return self.launch(
            f"--web.listen-address={self.authority}",
            f"--config.file={self.folder}/settings.yml",
            f"--storage.tsdb.path={self.folder}/data",
        )

    def answers(self):
        return self.read("/-/ready")

    def api(self, path, **parameters):
        return json.loads(self.read(f"/api/v1/{path}", **parameters))["data"]

    def query(self, expression):
        """Pairs of labels and a value."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def alerts(self):
        """The name, and the host or fleet, of each alert that is pending or firing."""
        labels = [alert["labels"] for alert in self.api("alerts")["alerts"]]
        return {(each["alertname"], each.get("instance", each.get("fleet"))) for each in labels}

    def wait_for(self, expression):
        wait_until(lambda: self.query(expression), f"Prometheus has {expression}")
