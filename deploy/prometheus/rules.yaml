groups:
  - name: streamdet
    rules:
      - alert: StreamdetDown
        expr: up{job="streamdet"} == 0 or up{app="streamdet"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The daemon does not answer.}

      - alert: StreamdetStalled
        expr: >-
          streamdet_source_up == 0
          or (streamdet_source_lag > 0 and sum without (outcome) (increase(streamdet_records_total[5m])) == 0)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Records are not being read. /readyz and the log say why.}

      - alert: StreamdetLagging
        expr: >-
          streamdet_source_lag > 10000 and streamdet_source_lag > streamdet_source_lag offset 10m
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The backlog keeps growing. Add cores or shards.}

      - alert: StreamdetRejectsRising
        expr: >-
          sum without (outcome) (rate(streamdet_records_total{outcome="rejected"}[10m]))
          > 0.01 * sum without (outcome) (rate(streamdet_records_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of records cannot be read. The log has the first reason.}

      - alert: StreamdetSinkFailing
        expr: increase(streamdet_sink_errors_total[5m]) > 0 and streamdet_sink_backlog_events > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The sink {{ $labels.sink }} fails. Its events wait in the journal."}

      - alert: StreamdetAuditMismatch
        expr: increase(streamdet_audit_mismatches_total[1h]) > 0
        labels: {severity: critical}
        annotations: {summary: An audit disagreed with the live grid. Recent alerts may be wrong.}

      - alert: StreamdetDrift
        expr: streamdet_drift_ratio > 3
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.feature }} has moved threefold. Relearn if that is to stay."}

      - alert: StreamdetAlertStorm
        expr: >-
          sum without (detector) (increase(streamdet_alerts_total[10m])) > 50
          and sum without (detector) (increase(streamdet_alerts_total[10m]))
          > 0.1 * sum without (outcome) (increase(streamdet_records_total{outcome="accepted"}[10m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over a tenth of the records alert. This is an attack or a change of unit.}

      # At the last day's share of alerts, the last two hours' records should have raised twenty.
      - alert: StreamdetUnusualSilence
        expr: >-
          sum without (detector) (increase(streamdet_alerts_total[2h])) == 0
          and sum without (outcome) (increase(streamdet_records_total{outcome="accepted"}[2h]))
          * sum without (detector) (increase(streamdet_alerts_total[1d]))
          / sum without (outcome) (increase(streamdet_records_total{outcome="accepted"}[1d])) > 20
        labels: {severity: warning}
        annotations: {summary: Records come but nothing alerts. A unit may have changed.}

      - alert: StreamdetNoTraffic
        expr: >-
          sum without (outcome) (increase(streamdet_records_total[30m])) == 0
          and sum without (outcome) (increase(streamdet_records_total[30m] offset 1d)) > 100
        labels: {severity: warning}
        annotations: {summary: No record has come for half an hour. Yesterday many did.}

      - alert: StreamdetLabelsStopped
        expr: >-
          streamdet_label_source_up == 0
          or (sum without (outcome) (increase(streamdet_labels_total[2d])) == 0
          and sum without (outcome) (increase(streamdet_labels_total[7d])) > 50)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Labels have stopped coming. The model will take new fraud for honest.}

      - alert: StreamdetLabelsLost
        expr: >-
          streamdet_retain_records_needed > 0
          or sum without (outcome) (increase(streamdet_labels_total{outcome=~"unmatched|rejected"}[1d]))
          - increase(streamdet_labels_matched_later_total[1d])
          > ignoring (outcome) 10 + increase(streamdet_labels_total{outcome="matched"}[1d])
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Labels miss their records. Check their ids and state.retain_records.}

      - alert: StreamdetModelStale
        expr: streamdet_model_age_seconds > 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The model has not been fitted for a week.}

      - alert: StreamdetPrecisionLow
        expr: >-
          streamdet_labelled_alerts{verdict="honest"} > 50
          and ignoring (verdict) streamdet_labelled_alerts{verdict="honest"}
          > ignoring (verdict) 4 * streamdet_labelled_alerts{verdict="fraud"}
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Under a fifth of the labelled {{ $labels.detector }} alerts are fraud."}
