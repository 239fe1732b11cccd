# promtool test rules deploy/prometheus/rules_test.yaml
# Each rule is quiet while all is well, and fires after the fault.
rule_files: [rules.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="streamdet"}', values: 1x9 0x9}
    alert_rule_test:
      - {alertname: StreamdetDown, eval_time: 9m}
      - alertname: StreamdetDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamdet}
            exp_annotations: {summary: The daemon does not answer.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_source_lag', values: 5x40}
      - {series: 'streamdet_records_total{outcome="accepted"}', values: 0+100x10 1000x30}
    alert_rule_test:
      - {alertname: StreamdetStalled, eval_time: 12m}
      - alertname: StreamdetStalled
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Records are not being read. /readyz and the log say why.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_source_up', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: StreamdetStalled, eval_time: 10m}
      - alertname: StreamdetStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Records are not being read. /readyz and the log say why.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_source_lag', values: 90000-1000x40 51000+2000x40}
    alert_rule_test:
      - {alertname: StreamdetLagging, eval_time: 40m}
      - alertname: StreamdetLagging
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The backlog keeps growing. Add cores or shards.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_records_total{outcome="accepted"}', values: 0+1000x60}
      - {series: 'streamdet_records_total{outcome="rejected"}', values: 0+1x30 30+100x30}
    alert_rule_test:
      - {alertname: StreamdetRejectsRising, eval_time: 30m}
      - alertname: StreamdetRejectsRising
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 1% of records cannot be read. The log has the first reason.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_sink_errors_total{sink="webhook-1"}', values: 0x4 1x15 2+2x15}
      - {series: 'streamdet_sink_backlog_events{sink="webhook-1"}', values: 0x20 9x15}
    alert_rule_test:
      - {alertname: StreamdetSinkFailing, eval_time: 15m}
      - alertname: StreamdetSinkFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, sink: webhook-1}
            exp_annotations: {summary: The sink webhook-1 fails. Its events wait in the journal.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_audit_mismatches_total', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: StreamdetAuditMismatch, eval_time: 10m}
      - alertname: StreamdetAuditMismatch
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: An audit disagreed with the live grid. Recent alerts may be wrong.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_drift_ratio{feature="amount"}', values: 1.5x20 100x20}
    alert_rule_test:
      - {alertname: StreamdetDrift, eval_time: 30m}
      - alertname: StreamdetDrift
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning, feature: amount}
            exp_annotations: {summary: amount has moved threefold. Relearn if that is to stay.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_records_total{outcome="accepted"}', values: 0+1000x60}
      - {series: 'streamdet_alerts_total{detector="distance"}', values: 0+10x30 300+900x30}
    alert_rule_test:
      - {alertname: StreamdetAlertStorm, eval_time: 30m}
      - alertname: StreamdetAlertStorm
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over a tenth of the records alert. This is an attack or a change of unit.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_records_total{outcome="accepted"}', values: 0+1000x600}
      - {series: 'streamdet_alerts_total{detector="distance"}', values: 0+2x400 800x200}
    alert_rule_test:
      - {alertname: StreamdetUnusualSilence, eval_time: 480m}
      - alertname: StreamdetUnusualSilence
        eval_time: 530m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Records come but nothing alerts. A unit may have changed.}

  - interval: 1m
    input_series:
      - {series: 'streamdet_records_total{outcome="accepted"}', values: 0+100x1500 150000x60}
    alert_rule_test:
      - {alertname: StreamdetNoTraffic, eval_time: 1510m}
      - alertname: StreamdetNoTraffic
        eval_time: 1540m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No record has come for half an hour. Yesterday many did.}

  - interval: 5m
    input_series:
      - {series: 'streamdet_labels_total{outcome="matched"}', values: 0+1x300 300x700}
    alert_rule_test:
      - {alertname: StreamdetLabelsStopped, eval_time: 60h}
      - alertname: StreamdetLabelsStopped
        eval_time: 80h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Labels have stopped coming. The model will take new fraud for honest.}

  - interval: 5m
    input_series:
      - {series: 'streamdet_labels_total{outcome="matched"}', values: 0+1x60}
      - {series: 'streamdet_labels_total{outcome="unmatched"}', values: 0x30 0+9x30}
      - {series: 'streamdet_labels_matched_later_total', values: 0x60}
    alert_rule_test:
      - {alertname: StreamdetLabelsLost, eval_time: 2h}
      - alertname: StreamdetLabelsLost
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Labels miss their records. Check their ids and state.retain_records.}

  - interval: 5m
    input_series:
      - {series: 'streamdet_model_age_seconds', values: 600000+300x60}
    alert_rule_test:
      - {alertname: StreamdetModelStale, eval_time: 1h}
      - alertname: StreamdetModelStale
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The model has not been fitted for a week.}

  - interval: 5m
    input_series:
      - {series: 'streamdet_labelled_alerts{detector="model", verdict="fraud"}', values: 30x60}
      - {series: 'streamdet_labelled_alerts{detector="model", verdict="honest"}', values: 0+5x60}
    alert_rule_test:
      - {alertname: StreamdetPrecisionLow, eval_time: 2h}
      - alertname: StreamdetPrecisionLow
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: warning, detector: model, verdict: honest}
            exp_annotations: {summary: Under a fifth of the labelled model alerts are fraud.}
