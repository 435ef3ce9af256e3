# promtool test rules grafana/alerts.test.yml
# Each value is a minute. A series that must not alert stands beside the one that must.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one of two coordinators stops answering, as does an unrelated target
    interval: 1m
    input_series:
      - {series: 'up{job="mining", instance="a"}', values: 1x4 0x30}
      - {series: 'hashfleet_build_info{job="mining", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="mining", instance="b"}', values: 1x35}
      - {series: 'hashfleet_build_info{job="mining", instance="b"}', values: 1x35}
      - {series: 'up{job="node", instance="c"}', values: 0x35}
    alert_rule_test:
      - {alertname: HashfleetCoordinatorDown, eval_time: 6m}
      - alertname: HashfleetCoordinatorDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: mining, instance: a}
            exp_annotations:
              summary: Prometheus cannot reach coordinator a.
              runbook_url: docs/alerts.md#hashfleetcoordinatordown

  - name: the only coordinator leaves service discovery
    interval: 1m
    input_series:
      - {series: 'hashfleet_build_info{job="mining", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: HashfleetCoordinatorDown, eval_time: 4m}
      - alertname: HashfleetCoordinatorDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus cannot reach any coordinator.
              runbook_url: docs/alerts.md#hashfleetcoordinatordown

  - name: one agent goes, one restarts and one moves to another coordinator
    interval: 1m
    input_series:
      - {series: 'hashfleet_agent_connected{agent="gone", instance="a"}', values: 1 0x10}
      - {series: 'hashfleet_agent_connected{agent="restarted", instance="a"}', values: 1 0 0 1x8}
      - {series: 'hashfleet_agent_connected{agent="moved", instance="a"}', values: 1 0x10}
      - {series: 'hashfleet_agent_connected{agent="moved", instance="b"}', values: _ 1x10}
    alert_rule_test:
      - {alertname: HashfleetAgentDown, eval_time: 2m}
      - alertname: HashfleetAgentDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, agent: gone}
            exp_annotations:
              summary: Agent gone is not connected.
              runbook_url: docs/alerts.md#hashfleetagentdown

  - name: a card vanishes
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="missing"}', values: _x5 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="mining"}', values: 1x15}
    alert_rule_test:
      - {alertname: HashfleetDeviceMissing, eval_time: 6m}
      - alertname: HashfleetDeviceMissing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, agent: rig, device: "0"}
            exp_annotations:
              summary: rig/0 has vanished from its host.
              runbook_url: docs/alerts.md#hashfleetdevicemissing

  - name: a card is taken out on purpose
    interval: 1m
    input_series:
      - {series: 'hashfleet_agent_connected{agent="rig"}', values: 1x15}
      - {series: 'hashfleet_device_info{agent="rig", device="0"}', values: 1x4 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="missing"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: HashfleetDeviceMissing, eval_time: 8m}

  - name: one quarantined card is retried and recovers, and another is paused
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="quarantined"}', values: 1x5 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="quarantined"}', values: 1x5 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="paused"}', values: _x6 1x10}
    alert_rule_test:
      - alertname: HashfleetDeviceQuarantined
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, agent: rig, device: "0"}
            exp_annotations:
              summary: rig/0 is quarantined because its workers keep failing.
              runbook_url: docs/alerts.md#hashfleetdevicequarantined
      - {alertname: HashfleetDeviceQuarantined, eval_time: 12m}

  - name: one card never starts, and one takes a few minutes
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="starting"}', values: 1x9 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="failed"}', values: _x10 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="starting"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: HashfleetDeviceNotStarting, eval_time: 14m}
      - alertname: HashfleetDeviceNotStarting
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, agent: rig, device: "0"}
            exp_annotations:
              summary: rig/0 has been trying to start for 15 minutes.
              runbook_url: docs/alerts.md#hashfleetdevicenotstarting

  - name: a single wrong result, beside approximate ones and a restarted coordinator
    interval: 1m
    input_series:
      - {series: 'hashfleet_wrong_results_total{agent="rig", device="0"}', values: 0x4 1x50}
      - {series: 'hashfleet_wrong_results_total{agent="rig", device="1"}', values: 7x4 0x50}
      - {series: 'hashfleet_approximate_results_total{agent="rig", device="1"}', values: 0+1x55}
    alert_rule_test:
      - alertname: HashfleetWrongResults
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: rig, device: "0"}
            exp_annotations:
              summary: rig/0 computes wrong results.
              runbook_url: docs/alerts.md#hashfleetwrongresults
      - {alertname: HashfleetWrongResults, eval_time: 40m}

  - name: each way to be too hot, beside a card that is warm and at its power limit
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_temperature_celsius{agent="rig", device="0", sensor="core"}', values: 86x10}
      - {series: 'hashfleet_device_temperature_celsius{agent="rig", device="1", sensor="memory"}', values: 100x10}
      - {series: 'hashfleet_device_throttled{agent="rig", device="2", cause="thermal"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="3", state="cooling"}', values: 1 1 stale}
      - {series: 'hashfleet_device_temperature_celsius{agent="rig", device="4", sensor="junction"}', values: 92x10}
      - {series: 'hashfleet_device_throttled{agent="rig", device="4", cause="power-cap"}', values: 1x10}
      - {series: 'hashfleet_device_throttled{agent="rig", device="4", cause="thermal"}', values: 0x10}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="mining"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="mining"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="2", state="mining"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="3", state="mining"}', values: _ _ 1x8}
      - {series: 'hashfleet_device_state{agent="rig", device="4", state="mining"}', values: 1x10}
    alert_rule_test:
      - {alertname: HashfleetDeviceHot, eval_time: 4m}
      - alertname: HashfleetDeviceHot
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: rig, device: "0"}
            exp_annotations: {summary: rig/0 is too hot., runbook_url: docs/alerts.md#hashfleetdevicehot}
          - exp_labels: {severity: warning, agent: rig, device: "1"}
            exp_annotations: {summary: rig/1 is too hot., runbook_url: docs/alerts.md#hashfleetdevicehot}
          - exp_labels: {severity: warning, agent: rig, device: "2"}
            exp_annotations: {summary: rig/2 is too hot., runbook_url: docs/alerts.md#hashfleetdevicehot}
          - exp_labels: {severity: warning, agent: rig, device: "3"}
            exp_annotations: {summary: rig/3 is too hot., runbook_url: docs/alerts.md#hashfleetdevicehot}

  - name: a pool that rejects, beside a few stale shares of many, one of few, and a node that never answers
    interval: 1m
    input_series:
      - {series: 'hashfleet_shares_total{pool="strict", verdict="accepted"}', values: 0+9x30}
      - {series: 'hashfleet_shares_total{pool="strict", verdict="rejected"}', values: 0+1x30}
      - {series: 'hashfleet_shares_total{pool="busy", verdict="accepted"}', values: 0+99x30}
      - {series: 'hashfleet_shares_total{pool="busy", verdict="stale"}', values: 0+1x30}
      - {series: 'hashfleet_shares_total{pool="quiet", verdict="accepted"}', values: 0x4 2x25}
      - {series: 'hashfleet_shares_total{pool="quiet", verdict="stale"}', values: 0x4 1x25}
      - {series: 'hashfleet_shares_total{pool="node", verdict="submitted"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: HashfleetSharesRejected, eval_time: 5m}
      - alertname: HashfleetSharesRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pool: strict}
            exp_annotations:
              summary: Over 5% of the shares for pool strict are not accepted.
              runbook_url: docs/alerts.md#hashfleetsharesrejected

  - name: one agent has no job for good, and one for two minutes
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="waiting"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="waiting"}', values: 1x10}
      - {series: 'hashfleet_device_state{agent="other", device="0", state="waiting"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: HashfleetNoJob, eval_time: 4m}
      - alertname: HashfleetNoJob
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, agent: rig}
            exp_annotations:
              summary: Devices of agent rig have no work to do.
              runbook_url: docs/alerts.md#hashfleetnojob

  - name: one device stays on its backup pool, which is another device's first
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_on_backup_pool{agent="rig", device="0"}', values: 1x15 0x5}
      - {series: 'hashfleet_device_assignment_info{agent="rig", device="0", pool="second"}', values: 1x15 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="mining"}', values: 1x20}
      - {series: 'hashfleet_device_on_backup_pool{agent="rig", device="1"}', values: 0x20}
      - {series: 'hashfleet_device_assignment_info{agent="rig", device="1", pool="second"}', values: 1x20}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="mining"}', values: 1x20}
    alert_rule_test:
      - alertname: HashfleetOnBackupPool
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, pool: second}
            exp_annotations:
              summary: Devices are mining backup pool second.
              runbook_url: docs/alerts.md#hashfleetonbackuppool
      - {alertname: HashfleetOnBackupPool, eval_time: 18m}

  - name: a card refuses a setting until the profile is mended
    interval: 1m
    input_series:
      - {series: 'hashfleet_device_refused_settings{agent="rig", device="0"}', values: 1x9 0x5}
      - {series: 'hashfleet_device_refused_settings{agent="rig", device="1"}', values: 0x15}
    alert_rule_test:
      - alertname: HashfleetProfileRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: rig, device: "0"}
            exp_annotations:
              summary: rig/0 refused part of its profile.
              runbook_url: docs/alerts.md#hashfleetprofilerefused
      - {alertname: HashfleetProfileRefused, eval_time: 12m}

  - name: one coordinator's database is away, one drops records and one is only slow
    interval: 1m
    input_series:
      - {series: 'hashfleet_history_lag_seconds{instance="a"}', values: 0+60x10}
      - {series: 'hashfleet_history_dropped_records_total{instance="b"}', values: 0 0 9x8}
      - {series: 'hashfleet_history_lag_seconds{instance="c"}', values: 5x10}
    alert_rule_test:
      - {alertname: HashfleetHistoryBehind, eval_time: 3m}
      - alertname: HashfleetHistoryBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Coordinator a cannot write all of its history.
              runbook_url: docs/alerts.md#hashfleethistorybehind
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: Coordinator b cannot write all of its history.
              runbook_url: docs/alerts.md#hashfleethistorybehind

  - name: after two hours, one card slows, one gets a lower power limit and one yields a third of the time
    interval: 1m
    input_series:
      - {series: 'hashfleet_hashes_total{agent="rig", device="0", algorithm="decred"}', values: 0+100x120 12070+70x40}
      - {series: 'hashfleet_mining_seconds_total{agent="rig", device="0", algorithm="decred"}', values: 0+60x161}
      - {series: 'hashfleet_device_settings_checksum{agent="rig", device="0"}', values: 7x161}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="mining"}', values: 1x161}
      - {series: 'hashfleet_hashes_total{agent="rig", device="1", algorithm="decred"}', values: 0+100x120 12070+70x40}
      - {series: 'hashfleet_mining_seconds_total{agent="rig", device="1", algorithm="decred"}', values: 0+60x161}
      - {series: 'hashfleet_device_settings_checksum{agent="rig", device="1"}', values: 7x120 8x40}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="mining"}', values: 1x161}
      - {series: 'hashfleet_hashes_total{agent="rig", device="2", algorithm="decred"}', values: 0+90x120 10860+60x40}
      - {series: 'hashfleet_mining_seconds_total{agent="rig", device="2", algorithm="decred"}', values: 0+60x120 7240+40x40}
      - {series: 'hashfleet_device_settings_checksum{agent="rig", device="2"}', values: 7x161}
      - {series: 'hashfleet_device_state{agent="rig", device="2", state="mining"}', values: 1x161}
    alert_rule_test:
      - {alertname: HashfleetDeviceSlow, eval_time: 120m}
      - alertname: HashfleetDeviceSlow
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, agent: rig, device: "0", algorithm: decred}
            exp_annotations:
              summary: rig/0 is over 15% slower than it was with the same settings.
              runbook_url: docs/alerts.md#hashfleetdeviceslow

  - name: intended idling fires nothing, even on a card that other work makes hot
    interval: 1m
    input_series:
      - {series: hashfleet_build_info, values: 1x120}
      - {series: 'hashfleet_agent_connected{agent="rig"}', values: 1x120}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="mining"}', values: 1x60 stale}
      - {series: 'hashfleet_device_state{agent="rig", device="0", state="paused"}', values: _x61 1x60}
      - {series: 'hashfleet_hashes_total{agent="rig", device="0", algorithm="decred"}', values: 0+100x60 6000x60}
      - {series: 'hashfleet_mining_seconds_total{agent="rig", device="0", algorithm="decred"}', values: 0+60x60 3600x60}
      - {series: 'hashfleet_device_settings_checksum{agent="rig", device="0"}', values: 7x120}
      - {series: 'hashfleet_device_state{agent="rig", device="1", state="yielding"}', values: 1x120}
      - {series: 'hashfleet_device_temperature_celsius{agent="rig", device="1", sensor="core"}', values: 87x120}
      - {series: 'hashfleet_device_throttled{agent="rig", device="1", cause="thermal"}', values: 1x120}
      - {series: 'hashfleet_device_on_backup_pool{agent="rig", device="1"}', values: 1x120}
      - {series: 'hashfleet_device_assignment_info{agent="rig", device="1", pool="second"}', values: 1x120}
      - {series: 'hashfleet_device_state{agent="rig", device="2", state="measuring"}', values: 1x120}
      - {series: 'hashfleet_shares_total{pool="first", verdict="accepted"}', values: 0+9x60 540x60}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[2h])", eval_time: 120m}
