# Prometheus rules. They expect the scrape job to be called giveway.
groups:
  - name: giveway
    rules:
      - alert: GivewayDown
        expr: up{job="giveway"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "giveway on {{ $labels.instance }} does not answer, so services may be unprotected."

      - alert: GivewayPaused
        expr: giveway_state{state="paused"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "giveway on {{ $labels.instance }} has been paused for an hour."

      - alert: GivewayServiceWaitsBehindBatch
        expr: |
          rate(giveway_late_waits_behind_batch_total[5m])
            > 0.05 * rate(giveway_runqueue_delay_seconds_count[5m])
          and rate(giveway_late_waits_behind_batch_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the waits of {{ $labels.cgroup }} are late behind batch work."

      - alert: GivewayServiceStallsInReclaim
        expr: sum without (kind) (rate(giveway_reclaim_stall_seconds_total{class="protect"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} spends over 5% of a CPU's time stalled for memory."

      - alert: GivewayReactsSlowly
        expr: histogram_quantile(0.9, rate(giveway_reaction_seconds_bucket[10m])) > 0.001
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "On {{ $labels.instance }}, over a tenth of the waits on which the fast path acts last more than 1 ms from runnable to running."

      - alert: GivewayHasNotice
        expr: giveway_notices > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.code }} on {{ $labels.instance }}: giveway status gives the fix."

      - alert: GivewayProbesLoseData
        expr: rate(giveway_probe_losses_total{cause=~"rows_full|stamps_full|alarms_dropped"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The probes on {{ $labels.instance }} keep losing data: {{ $labels.cause }}."

      - alert: GivewayWorkerRestarts
        expr: resets(giveway_daemon_cpu_seconds_total{process!="guardian"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "giveway's {{ $labels.process }} on {{ $labels.instance }} keeps being restarted."
