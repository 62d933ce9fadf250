# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
tests:
  - name: one replica down is not an outage, and both are
    interval: 1m
    input_series:
      - series: 'up{job="antimode", instance="a"}'
        values: 0x20
      - series: 'up{job="antimode", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - {eval_time: 9m, alertname: AntimodeDown, exp_alerts: []}
      - eval_time: 15m
        alertname: AntimodeDown
        exp_alerts:
          - exp_labels: {job: antimode, severity: critical}
            exp_annotations:
              summary: No replica of Antimode answers, so nothing is being guarded.
              runbook: docs/operate/runbooks.md#antimodedown

  - name: no replica is known at all
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 5m
        alertname: AntimodeDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Antimode answers, so nothing is being guarded.
              runbook: docs/operate/runbooks.md#antimodedown

  - name: a lost store is one alert, not one for each loop
    interval: 1m
    input_series:
      - series: 'antimode_store_up{job="antimode", instance="a"}'
        values: 0x20
      - series: 'antimode_loop_up{job="antimode", instance="a", loop="guard"}'
        values: 0x20
    alert_rule_test:
      - eval_time: 10m
        alertname: AntimodeStoreAway
        exp_alerts:
          - exp_labels: {job: antimode, severity: critical}
            exp_annotations:
              summary: Antimode cannot reach its store.
              runbook: docs/operate/runbooks.md#antimodestoreaway
      - {eval_time: 10m, alertname: AntimodeLoopFailing, exp_alerts: []}

  - name: a loop fails by itself
    interval: 1m
    input_series:
      - series: 'antimode_store_up{job="antimode", instance="a"}'
        values: 1x20
      - series: 'antimode_loop_up{job="antimode", instance="a", loop="guard"}'
        values: 0x20
    alert_rule_test:
      - eval_time: 10m
        alertname: AntimodeLoopFailing
        exp_alerts:
          - exp_labels: {job: antimode, loop: guard, severity: warning}
            exp_annotations:
              summary: The guard loop keeps failing.
              runbook: docs/operate/runbooks.md#antimodeloopfailing
      - {eval_time: 10m, alertname: AntimodeStoreAway, exp_alerts: []}

  - name: the guard doubts what it sees
    interval: 1m
    input_series:
      - series: 'antimode_rollout_blind{job="antimode", instance="a", rollout="r"}'
        values: 0x9 1x10
      - series: 'antimode_rollout_blind{job="antimode", instance="b", rollout="r"}'
        values: 0x9 1x10
    alert_rule_test:
      - {eval_time: 9m, alertname: AntimodeGuardBlind, exp_alerts: []}
      - eval_time: 15m
        alertname: AntimodeGuardBlind
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: critical}
            exp_annotations:
              summary: The guard is blind to rollout r, and could miss harm.
              runbook: docs/operate/runbooks.md#antimodeguardblind

  - name: the guard stops looking
    interval: 1m
    input_series:
      - series: 'antimode_rollout_last_look_timestamp_seconds{job="antimode", instance="a", rollout="r"}'
        values: 0+60x10 600x10
    alert_rule_test:
      - {eval_time: 14m, alertname: AntimodeGuardBlind, exp_alerts: []}
      - eval_time: 20m
        alertname: AntimodeGuardBlind
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: critical}
            exp_annotations:
              summary: The guard is blind to rollout r, and could miss harm.
              runbook: docs/operate/runbooks.md#antimodeguardblind

  - name: the guard looks at old data
    interval: 1m
    input_series:
      - series: 'antimode_rollout_last_look_timestamp_seconds{job="antimode", instance="a", rollout="r"}'
        values: 0+60x20
      - series: 'antimode_lag_seconds{job="antimode", instance="a"}'
        values: 1x9 400x10
    alert_rule_test:
      - {eval_time: 9m, alertname: AntimodeGuardBlind, exp_alerts: []}
      - {eval_time: 9m, alertname: AntimodeBehind, exp_alerts: []}
      - eval_time: 16m
        alertname: AntimodeGuardBlind
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: critical}
            exp_annotations:
              summary: The guard is blind to rollout r, and could miss harm.
              runbook: docs/operate/runbooks.md#antimodeguardblind
      - eval_time: 16m
        alertname: AntimodeBehind
        exp_alerts:
          - exp_labels: {job: antimode, severity: warning}
            exp_annotations:
              summary: Antimode is behind its log, and promotes nothing until it catches up.
              runbook: docs/operate/runbooks.md#antimodebehind

  - name: no evidence comes, which matters only while a rollout runs
    interval: 1m
    input_series:
      - series: 'antimode_rollout_last_look_timestamp_seconds{job="antimode", instance="a", rollout="r"}'
        values: 0+60x60
      - series: 'antimode_rollout_canary_units{job="antimode", instance="a", rollout="r"}'
        values: 0+5x10 50x50
      - series: 'antimode_rollout_canary_units{job="antimode", instance="a", rollout="ended"}'
        values: 50x60
    alert_rule_test:
      - {eval_time: 38m, alertname: AntimodeGuardBlind, exp_alerts: []}
      - eval_time: 45m
        alertname: AntimodeGuardBlind
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: critical}
            exp_annotations:
              summary: The guard is blind to rollout r, and could miss harm.
              runbook: docs/operate/runbooks.md#antimodeguardblind

  - name: a stop fires once over replicas, and not for an observed rollout
    interval: 1m
    input_series:
      - series: 'antimode_rollout_verdict{job="antimode", instance="a", rollout="r", verdict="stop"}'
        values: 0 0 1 1
      - series: 'antimode_rollout_verdict{job="antimode", instance="b", rollout="r", verdict="stop"}'
        values: 0 0 1 1
      - series: 'antimode_rollout_verdict{job="antimode", instance="a", rollout="watched", verdict="stop"}'
        values: 1x3
      - series: 'antimode_rollout_info{job="antimode", instance="a", rollout="watched", observe_only="true"}'
        values: 1x3
    alert_rule_test:
      - {eval_time: 1m, alertname: AntimodeRolloutStopped, exp_alerts: []}
      - eval_time: 3m
        alertname: AntimodeRolloutStopped
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: critical}
            exp_annotations:
              summary: Rollout r is stopped, and waits for a person.
              runbook: docs/operate/runbooks.md#antimoderolloutstopped

  - name: a revert fires once over replicas, and not for an observed rollout
    interval: 1m
    input_series:
      - series: 'antimode_rollout_verdict{job="antimode", instance="a", rollout="r", verdict="revert"}'
        values: 0 0 1 1
      - series: 'antimode_rollout_verdict{job="antimode", instance="b", rollout="r", verdict="revert"}'
        values: 0 0 1 1
      - series: 'antimode_rollout_verdict{job="antimode", instance="a", rollout="watched", verdict="revert"}'
        values: 1x3
      - series: 'antimode_rollout_info{job="antimode", instance="a", rollout="watched", observe_only="true"}'
        values: 1x3
    alert_rule_test:
      - {eval_time: 1m, alertname: AntimodeRolloutReverted, exp_alerts: []}
      - eval_time: 3m
        alertname: AntimodeRolloutReverted
        exp_alerts:
          - exp_labels: {job: antimode, rollout: r, severity: warning}
            exp_annotations:
              summary: Rollout r was reverted.
              runbook: docs/operate/runbooks.md#antimoderolloutreverted

  - name: a drift alert fires and resolves
    interval: 1m
    input_series:
      - series: 'antimode_alert_firing{job="antimode", instance="a", kind="shift", variant="v1", slice="all", metric="good"}'
        values: 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: AntimodeAlert
        exp_alerts:
          - exp_labels: {job: antimode, kind: shift, variant: v1, slice: all, metric: good, severity: warning}
            exp_annotations:
              summary: shift in v1, slice all.
              runbook: docs/operate/runbooks.md#antimodealert
      - {eval_time: 3m, alertname: AntimodeAlert, exp_alerts: []}

  - name: refused events rise from 0.5% to 5%
    interval: 1m
    input_series:
      - series: 'antimode_events_counted_total{job="antimode", instance="a"}'
        values: 0+1000x60
      - series: 'antimode_events_dead_letters_total{job="antimode", instance="a"}'
        values: 0x60
      - series: 'antimode_events_rejected_total{job="antimode", instance="a"}'
        values: 0+5x30 200+50x30
    alert_rule_test:
      - {eval_time: 29m, alertname: AntimodeEventsRefused, exp_alerts: []}
      - eval_time: 55m
        alertname: AntimodeEventsRefused
        exp_alerts:
          - exp_labels: {job: antimode, severity: warning}
            exp_annotations:
              summary: Antimode cannot read over 1% of the events that it is sent.
              runbook: docs/operate/runbooks.md#antimodeeventsrefused

  - name: a hook takes nothing
    interval: 1m
    input_series:
      - series: 'antimode_hook_wait_seconds{job="antimode", instance="a", hook="rollback"}'
        values: 0+60x5
    alert_rule_test:
      - {eval_time: 1m, alertname: AntimodeHookStuck, exp_alerts: []}
      - eval_time: 4m
        alertname: AntimodeHookStuck
        exp_alerts:
          - exp_labels: {job: antimode, hook: rollback, severity: critical}
            exp_annotations:
              summary: Hook rollback is not taking its messages, so a revert may not arrive.
              runbook: docs/operate/runbooks.md#antimodehookstuck

  - name: a loss is news for an hour
    interval: 1m
    input_series:
      - series: 'antimode_last_loss_timestamp_seconds{job="antimode", instance="a"}'
        values: _x10 600x80
    alert_rule_test:
      - {eval_time: 5m, alertname: AntimodeDataLost, exp_alerts: []}
      - eval_time: 11m
        alertname: AntimodeDataLost
        exp_alerts:
          - exp_labels: {job: antimode, severity: critical}
            exp_annotations:
              summary: Antimode has lost events or state, and trusts no rollout that was running.
              runbook: docs/operate/runbooks.md#antimodedatalost
      - {eval_time: 75m, alertname: AntimodeDataLost, exp_alerts: []}

  - name: the first refusal counts, and one that the sender retries does not
    interval: 1m
    input_series:
      - series: 'antimode_requests_refused_total{job="antimode", route="/v1/traces", status="413"}'
        values: _x10 1x40
      - series: 'antimode_requests_refused_total{job="antimode", route="/v1/traces", status="503"}'
        values: 0+1x50
    alert_rule_test:
      - eval_time: 11m
        alertname: AntimodeRequestsRefused
        exp_alerts:
          - exp_labels: {job: antimode, route: /v1/traces, status: "413", severity: warning}
            exp_annotations:
              summary: Antimode answers 413 to requests on /v1/traces.
              runbook: docs/operate/runbooks.md#antimoderequestsrefused
      - {eval_time: 30m, alertname: AntimodeRequestsRefused, exp_alerts: []}

  - name: one application's trouble is told apart from another's
    interval: 1m
    input_series:
      - {series: 'antimode_config_ok{job="antimode", application="bot"}', values: 0x10}
      - {series: 'antimode_config_ok{job="antimode", application="agent"}', values: 1x10}
      - series: 'antimode_rollout_verdict{job="antimode", application="bot", rollout="r", verdict="stop"}'
        values: 1x10
      - series: 'antimode_rollout_info{job="antimode", application="agent", rollout="r", observe_only="true"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: AntimodeConfigRefused
        exp_alerts:
          - exp_labels: {job: antimode, application: bot, severity: warning}
            exp_annotations:
              summary: Antimode refused a change to its configuration, and could not restart with it.
              runbook: docs/operate/runbooks.md#antimodeconfigrefused
      - eval_time: 6m
        alertname: AntimodeRolloutStopped
        exp_alerts:
          - exp_labels: {job: antimode, application: bot, rollout: r, severity: critical}
            exp_annotations:
              summary: Rollout r is stopped, and waits for a person.
              runbook: docs/operate/runbooks.md#antimoderolloutstopped
