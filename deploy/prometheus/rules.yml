# For scrape jobs whose names start with `antimode`, one job for each service.
# Every replica reports states, so these take the max. docs/operate/runbooks.md has a section for each.
groups:
  - name: antimode
    rules:
      - alert: AntimodeDown
        expr: max by (job) (up{job=~"antimode.*"}) == 0 or absent(up{job=~"antimode.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Antimode answers, so nothing is being guarded.
          runbook: docs/operate/runbooks.md#antimodedown

      - alert: AntimodeStoreAway
        expr: min by (job, application) (antimode_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Antimode cannot reach its store.
          runbook: docs/operate/runbooks.md#antimodestoreaway

      - alert: AntimodeDataLost
        expr: time() - max by (job, application) (antimode_last_loss_timestamp_seconds) < 3600
        labels: {severity: critical}
        annotations:
          summary: Antimode has lost events or state, and trusts no rollout that was running.
          runbook: docs/operate/runbooks.md#antimodedatalost

      - alert: AntimodeGuardBlind
        expr: |
          max by (job, application, rollout) (
              antimode_rollout_blind == 1
            or
              time() - antimode_rollout_last_look_timestamp_seconds > 300
            or
              antimode_rollout_last_look_timestamp_seconds and on (job, application) antimode_lag_seconds > 300
            or
              antimode_rollout_last_look_timestamp_seconds and on (job, application, rollout)
                max by (job, application, rollout) (antimode_rollout_canary_units)
              ==
                max by (job, application, rollout) (antimode_rollout_canary_units offset 30m)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The guard is blind to rollout {{ $labels.rollout }}, and could miss harm.
          runbook: docs/operate/runbooks.md#antimodeguardblind

      - alert: AntimodeRolloutStopped
        expr: |
          max by (job, application, rollout) (antimode_rollout_verdict{verdict="stop"}) == 1
            unless on (job, application, rollout) antimode_rollout_info{observe_only="true"}
        labels: {severity: critical}
        annotations:
          summary: Rollout {{ $labels.rollout }} is stopped, and waits for a person.
          runbook: docs/operate/runbooks.md#antimoderolloutstopped

      - alert: AntimodeRolloutReverted
        expr: |
          max by (job, application, rollout) (antimode_rollout_verdict{verdict="revert"}) == 1
            unless on (job, application, rollout) antimode_rollout_info{observe_only="true"}
        labels: {severity: warning}
        annotations:
          summary: Rollout {{ $labels.rollout }} was reverted.
          runbook: docs/operate/runbooks.md#antimoderolloutreverted

      - alert: AntimodeAlert
        expr: max by (job, application, kind, variant, slice, metric) (antimode_alert_firing) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} in {{ $labels.variant }}, slice {{ $labels.slice }}."
          runbook: docs/operate/runbooks.md#antimodealert

      - alert: AntimodeBehind
        expr: max by (job, application) (antimode_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Antimode is behind its log, and promotes nothing until it catches up.
          runbook: docs/operate/runbooks.md#antimodebehind

      - alert: AntimodeLoopFailing
        expr: min by (job, application, loop) (antimode_loop_up) == 0 unless on (job, application) antimode_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.loop }} loop keeps failing.
          runbook: docs/operate/runbooks.md#antimodeloopfailing

      - alert: AntimodeEventsRefused
        expr: |
          sum by (job, application) (rate(antimode_events_rejected_total[10m]))
            + sum by (job, application) (rate(antimode_events_dead_letters_total[10m]))
            > 0.01 * sum by (job, application) (rate(antimode_events_counted_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Antimode cannot read over 1% of the events that it is sent.
          runbook: docs/operate/runbooks.md#antimodeeventsrefused

      # A series begins with its first refusal, which `increase` cannot see.
      - alert: AntimodeRequestsRefused
        expr: |
          max by (job, application, route, status) (antimode_requests_refused_total{status!~"408|503"})
            unless max by (job, application, route, status) (antimode_requests_refused_total)
              == max by (job, application, route, status) (last_over_time(antimode_requests_refused_total[1d] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Antimode answers {{ $labels.status }} to requests on {{ $labels.route }}.
          runbook: docs/operate/runbooks.md#antimoderequestsrefused

      - alert: AntimodeHookStuck
        expr: max by (job, application, hook) (antimode_hook_wait_seconds) > 120
        labels: {severity: critical}
        annotations:
          summary: Hook {{ $labels.hook }} is not taking its messages, so a revert may not arrive.
          runbook: docs/operate/runbooks.md#antimodehookstuck

      - alert: AntimodeConfigRefused
        expr: min by (job, application) (antimode_config_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Antimode refused a change to its configuration, and could not restart with it.
          runbook: docs/operate/runbooks.md#antimodeconfigrefused
