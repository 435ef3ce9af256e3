# docs/alerts.md says what to do about each. Pausing, holding, yielding and measuring fire none of them.
# Rules about agents and devices drop `instance`, so an alert outlasts a move to another coordinator.
groups:
  - name: hashfleet
    interval: 1m
    rules:
      - alert: HashfleetCoordinatorDown
        # The second half covers a target that has left service discovery, or was never scraped.
        expr: |
          (up == 0 and on (job, instance) last_over_time(hashfleet_build_info[1d]))
          or on () absent(hashfleet_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach {{ with $labels.instance }}coordinator {{ . }}{{ else }}any coordinator{{ end }}."
          runbook_url: docs/alerts.md#hashfleetcoordinatordown

      - alert: HashfleetAgentDown
        expr: max by (agent) (hashfleet_agent_connected) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} is not connected."
          runbook_url: docs/alerts.md#hashfleetagentdown

      - alert: HashfleetDeviceMissing
        expr: group by (agent, device) (hashfleet_device_state{state="missing"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} has vanished from its host."
          runbook_url: docs/alerts.md#hashfleetdevicemissing

      - alert: HashfleetDeviceQuarantined
        # The window bridges the slow retries.
        expr: |
          max by (agent, device) (max_over_time(hashfleet_device_state{state="quarantined"}[5m]))
          unless on (agent, device) hashfleet_device_state{state=~"paused|yielding|measuring"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} is quarantined because its workers keep failing."
          runbook_url: docs/alerts.md#hashfleetdevicequarantined

      - alert: HashfleetDeviceNotStarting
        expr: max by (agent, device) (hashfleet_device_state{state=~"starting|failed"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} has been trying to start for 15 minutes."
          runbook_url: docs/alerts.md#hashfleetdevicenotstarting

      - alert: HashfleetWrongResults
        expr: sum by (agent, device) (increase(hashfleet_wrong_results_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} computes wrong results."
          runbook_url: docs/alerts.md#hashfleetwrongresults

      - alert: HashfleetDeviceHot
        # A card that is idle, or hot from other work, is not ours to report.
        expr: |
          group by (agent, device) (
            hashfleet_device_temperature_celsius{sensor="core"} >= 85
            or hashfleet_device_temperature_celsius >= 99
            or hashfleet_device_throttled{cause="thermal"} == 1
            or max_over_time(hashfleet_device_state{state="cooling"}[10m])
          )
          and on (agent, device) hashfleet_device_state{state=~"mining|cooling"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} is too hot."
          runbook_url: docs/alerts.md#hashfleetdevicehot

      - alert: HashfleetSharesRejected
        # The first half keeps a few unlucky shares from alerting in a small fleet.
        expr: |
          sum by (pool) (increase(hashfleet_shares_total{verdict!~"accepted|submitted|unknown"}[30m])) > 4
          and
          sum by (pool) (increase(hashfleet_shares_total{verdict!~"accepted|submitted|unknown"}[30m]))
            > 0.05 * sum by (pool) (increase(hashfleet_shares_total[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the shares for pool {{ $labels.pool }} are not accepted."
          runbook_url: docs/alerts.md#hashfleetsharesrejected

      - alert: HashfleetNoJob
        expr: count by (agent) (group by (agent, device) (hashfleet_device_state{state="waiting"}))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Devices of agent {{ $labels.agent }} have no work to do."
          runbook_url: docs/alerts.md#hashfleetnojob

      - alert: HashfleetOnBackupPool
        expr: |
          count by (pool) (
            hashfleet_device_assignment_info
            and on (agent, device) hashfleet_device_on_backup_pool == 1
            and on (agent, device) hashfleet_device_state{state="mining"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Devices are mining backup pool {{ $labels.pool }}."
          runbook_url: docs/alerts.md#hashfleetonbackuppool

      - alert: HashfleetProfileRefused
        expr: max by (agent, device) (hashfleet_device_refused_settings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} refused part of its profile."
          runbook_url: docs/alerts.md#hashfleetprofilerefused

      - alert: HashfleetHistoryBehind
        expr: |
          group by (instance) (
            hashfleet_history_lag_seconds > 60 or increase(hashfleet_history_dropped_records_total[30m]) > 0
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Coordinator {{ $labels.instance }} cannot write all of its history."
          runbook_url: docs/alerts.md#hashfleethistorybehind

  # This reads six hours of every device, so it runs less often.
  - name: hashfleet-speed
    interval: 4m
    rules:
      - alert: HashfleetDeviceSlow
        # Work is divided by time spent mining, so idling changes nothing. A past with other settings
        # is no measure of the present.
        expr: |
          (
            sum by (agent, device, algorithm) (increase(hashfleet_hashes_total[10m]))
            / (sum by (agent, device, algorithm) (increase(hashfleet_mining_seconds_total[10m])) > 300)
          ) < 0.85 * (
            sum by (agent, device, algorithm) (increase(hashfleet_hashes_total[6h] offset 30m))
            / (sum by (agent, device, algorithm) (increase(hashfleet_mining_seconds_total[6h] offset 30m)) > 1800)
          )
          and on (agent, device) hashfleet_device_state{state="mining"}
          and on (agent, device) (
            max by (agent, device) (max_over_time(hashfleet_device_settings_checksum[390m]))
            == min by (agent, device) (min_over_time(hashfleet_device_settings_checksum[390m]))
          )
        for: 12m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }}/{{ $labels.device }} is over 15% slower than it was with the same settings."
          runbook_url: docs/alerts.md#hashfleetdeviceslow
