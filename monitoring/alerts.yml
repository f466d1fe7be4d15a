# Prometheus rules for the metrics file of oncecached. docs/monitoring.md says how to install them.
#
# A `runbook_url` is relative to oncecache's docs. A problem of a fleet gives one alert for that
# fleet, and any other problem gives one for each host.
#
# The counters here start at zero with the daemon. increase() misses what a new daemon counts before
# its first scrape, so for a daemon that started within the hour the rules also read the counter.
groups:
  - name: oncecache
    rules:
      - record: oncecache:started_within_1h
        expr: time() - oncecache_start_time_seconds < 3600

      # node_exporter goes on serving the last file of a daemon that has stopped.
      - record: oncecache:stale_seconds
        expr: >
          timestamp(oncecache_metrics_time_seconds) - oncecache_metrics_time_seconds
          > 4 * oncecache_metrics_interval_seconds

      # 1 for each host of a fleet whose metrics are current, with the label `fleet`.
      - record: oncecache:fleet_member
        expr: oncecache_fleet_info unless ignoring (fleet) oncecache:stale_seconds

      - record: oncecache:fleet_member_down
        expr: oncecache:fleet_member and ignoring (fleet) oncecache_fleet_up == 0

      # The number of hosts that have lost the fleet, if that is most of them, or more than ten.
      - record: oncecache:fleet_outage_hosts
        expr: >
          count by (fleet) (oncecache:fleet_member_down)
          > clamp_max(count by (fleet) (oncecache:fleet_member) / 2, 10)

      # ---- Hosts ----

      - alert: OncecacheVerifyDiffers
        expr: >
          (oncecache_daemon_differing_hits_total > 0 and oncecache:started_within_1h)
          or increase(oncecache_daemon_differing_hits_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'A cached executable on {{ $labels.instance }} differed from a fresh compile'
          runbook_url: problems.md#a-hit-differs-from-a-fresh-compile

      - alert: OncecacheFallbacks
        expr: >
          (oncecache_daemon_fallbacks_total > 0 and oncecache:started_within_1h)
          or increase(oncecache_daemon_fallbacks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Workers on {{ $labels.instance }} compiled without the daemon in the last hour'
          runbook_url: problems.md#jobs-compile-without-the-cache

      - alert: OncecacheStalls
        expr: >
          (oncecache_stalled_seconds_total > 10 and oncecache:started_within_1h)
          or increase(oncecache_stalled_seconds_total[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: >-
            The daemon on {{ $labels.instance }} answered nobody for {{ printf "%.0f" $value }} s
            of the last hour
          runbook_url: problems.md#the-daemon-stalls

      - alert: OncecacheDaemonDown
        expr: oncecache:stale_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The daemon on {{ $labels.instance }} has stopped writing its metrics: it is not
            running, is frozen, or cannot write the file
          runbook_url: problems.md#the-metrics-are-stale-or-missing

      # Only while node_exporter answers. A host that is down or retired is not the cache's problem.
      - alert: OncecacheMetricsVanished
        expr: >
          (last_over_time(oncecache_start_time_seconds[1d]) unless oncecache_start_time_seconds)
          and on (job, instance) up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'node_exporter on {{ $labels.instance }} no longer has the metrics of oncecache'
          runbook_url: problems.md#the-metrics-are-stale-or-missing

      - alert: OncecacheNoMetrics
        expr: absent_over_time(oncecache_metrics_time_seconds[1d])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No host has the metrics file of oncecache, so its other alerts cannot fire
          runbook_url: problems.md#the-metrics-are-stale-or-missing

      - alert: OncecacheRestarts
        expr: changes(oncecache_start_time_seconds[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: 'The daemon on {{ $labels.instance }} started {{ $value }} times in the last hour'
          runbook_url: problems.md#the-daemon-keeps-restarting

      - alert: OncecacheDiskFull
        expr: oncecache_disk_full == 1 unless oncecache:stale_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The disk of the store on {{ $labels.instance }} is full'
          runbook_url: problems.md#the-disk-is-full

      # A full disk has its own alert.
      - alert: OncecacheWritesFail
        expr: >
          (
            (oncecache_daemon_unwritten_total > 0 and oncecache:started_within_1h)
            or increase(oncecache_daemon_unwritten_total[1h]) > 0
          ) unless max_over_time(oncecache_disk_full[1h]) == 1
        labels: {severity: warning}
        annotations:
          summary: 'The daemon on {{ $labels.instance }} could not write entries in the last hour'
          runbook_url: problems.md#entries-are-not-written-to-disk

      - alert: OncecacheDamage
        expr: >
          (oncecache_daemon_damaged_total > 0 and oncecache:started_within_1h)
          or increase(oncecache_daemon_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The store on {{ $labels.instance }} had damaged entries in the last hour'
          runbook_url: problems.md#entries-are-damaged

      # ---- Fleets ----

      - alert: OncecacheFleetDown
        expr: oncecache:fleet_outage_hosts
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Hosts that cannot use the fleet {{ $labels.fleet }}: {{ $value }}'
          runbook_url: problems.md#the-fleet-is-down

      # Not during an outage of the fleet, nor while its hosts rejoin after one.
      - alert: OncecacheHostLostFleet
        expr: >
          oncecache:fleet_member_down
          unless on (fleet) last_over_time(oncecache:fleet_outage_hosts[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot use the fleet {{ $labels.fleet }}, but most hosts can'
          runbook_url: problems.md#the-fleet-is-down

      - alert: OncecacheFleetRefusesWrites
        expr: >
          count by (fleet) (
            oncecache:fleet_member and ignoring (fleet) oncecache_fleet_refuses_writes == 1
          )
          unless oncecache:fleet_outage_hosts
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Hosts whose writes the fleet {{ $labels.fleet }} refuses: {{ $value }}'
          runbook_url: problems.md#entries-do-not-reach-the-fleet

      # A few are normal, as an entry can be removed or evicted before it is uploaded.
      - alert: OncecacheUploadsDropped
        expr: >
          sum by (fleet) (
            oncecache:fleet_member * ignoring (fleet) group_left () (
              (oncecache_daemon_fleet_uploads_dropped_total and oncecache:started_within_1h)
              or increase(oncecache_daemon_fleet_uploads_dropped_total[1h])
            )
          ) > 10
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ printf "%.0f" $value }} uploads to the fleet {{ $labels.fleet }} were given up in
            the last hour
          runbook_url: problems.md#entries-do-not-reach-the-fleet

      # One alert, because a single host with the wrong secret can make all the others report it.
      - alert: OncecacheFleetSecretDiffers
        expr: >
          count by (fleet) (
            oncecache:fleet_member and ignoring (fleet) oncecache_fleet_secret_differs == 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Hosts of the fleet {{ $labels.fleet }} whose secret differs from that of other hosts:
            {{ $value }}
          runbook_url: problems.md#hosts-have-different-secrets

      # Different secrets have their own alert.
      - alert: OncecacheFleetEntriesRefused
        expr: >
          count by (fleet) (
            oncecache:fleet_member and ignoring (fleet) (
              (oncecache_daemon_fleet_refused_total > 0 and oncecache:started_within_1h)
              or increase(oncecache_daemon_fleet_refused_total[1h]) > 0
            )
          )
          unless on (fleet) (
            oncecache:fleet_member
            and ignoring (fleet) max_over_time(oncecache_fleet_secret_differs[1h]) == 1
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            Hosts that found forged or damaged entries in the fleet {{ $labels.fleet }} in the last
            hour: {{ $value }}
          runbook_url: problems.md#entries-are-damaged
