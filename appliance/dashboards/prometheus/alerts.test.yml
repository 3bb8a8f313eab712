# Run with `promtool test rules alerts.test.yml`. In each case the box `bad` must fire and the box `good` must not.
rule_files: [alerts.yml]

tests:
  - name: a runner that is down, and one that only restarted
    interval: 1m
    input_series:
      - {series: 'up{job="pigeon", instance="bad"}', values: 1 0x9}
      - {series: 'up{job="pigeon", instance="good"}', values: 1x7 0 0 0}
      - {series: 'up{job="other", instance="good"}', values: 0x10}
    alert_rule_test:
      - alertname: PigeonRunnerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: pigeon, instance: bad, severity: critical}
            exp_annotations: {summary: "The runner does not answer. Check the tunnel, then the box."}

  - name: a silent mailbox, and one that is reconnecting
    interval: 1m
    input_series:
      - {series: 'pigeon_transport_up{instance="bad", transport="email"}', values: 1 0x14}
      - {series: 'pigeon_transport_up{instance="good", transport="email"}', values: 1x12 0 0 0}
    alert_rule_test:
      - alertname: PigeonMailboxSilent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, transport: email, severity: critical}
            exp_annotations: {summary: No job can arrive by email. Run pigeon health on the box.}

  - name: an old reply, one that was given up, and a busy outbox
    interval: 1m
    input_series:
      - {series: 'pigeon_outbox_oldest_age_seconds{instance="bad"}', values: 0+60x20}
      - {series: 'pigeon_outbox_given_up{instance="also-bad"}', values: 1x20}
      - {series: 'pigeon_outbox_oldest_age_seconds{instance="good"}', values: 120x20}
      - {series: 'pigeon_outbox_given_up{instance="good"}', values: 0x20}
    alert_rule_test:
      - alertname: PigeonOutboxStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: &stuck {summary: Replies are not leaving. Run pigeon inspect outbox on the box.}
          - exp_labels: {instance: also-bad, severity: warning}
            exp_annotations: *stuck

  - name: wrong keys, and one slip among ordinary mail
    interval: 1m
    input_series:
      - {series: 'pigeon_messages_refused_total{instance="bad", reason="bad_signature"}', values: 0x4 3x5}
      - {series: 'pigeon_messages_refused_total{instance="bad", reason="undecryptable"}', values: 0x4 3x5}
      - {series: 'pigeon_messages_refused_total{instance="good", reason="bad_signature"}', values: 0x4 1x5}
      - {series: 'pigeon_messages_refused_total{instance="good", reason="unsigned"}', values: 0+10x10}
    alert_rule_test:
      - alertname: PigeonKeyProbing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Someone is sending messages under a wrong key.}

  - name: one remediation, and a restart that reset the counter
    interval: 1m
    input_series:
      - {series: 'pigeon_remediations_total{instance="bad", tripwire="process_storm", act="killed"}', values: 0x4 1x55}
      - {series: 'pigeon_remediations_total{instance="good", tripwire="oracle", act="killed"}', values: 2x4 0x55}
    alert_rule_test:
      - alertname: PigeonRemediation
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, tripwire: process_storm, severity: critical}
            exp_annotations: {summary: A job crossed the tripwire process_storm. Run pigeon jobs on the box.}
      - {alertname: PigeonRemediation, eval_time: 60m, exp_alerts: []}

  - name: many misses, few misses, and too few predictions to tell
    interval: 1m
    input_series:
      - {series: 'pigeon_oracle_opinions_total{instance="bad", correct="true"}', values: 0+1x90}
      - {series: 'pigeon_oracle_opinions_total{instance="bad", correct="false"}', values: 0+1x90}
      - {series: 'pigeon_oracle_opinions_total{instance="good", correct="true"}', values: 0+9x90}
      - {series: 'pigeon_oracle_opinions_total{instance="good", correct="false"}', values: 0+1x90}
      - {series: 'pigeon_oracle_opinions_total{instance="good", correct="unscored"}', values: 0+9x90}
      - {series: 'pigeon_oracle_opinions_total{instance="quiet", correct="true"}', values: 0x90}
      - {series: 'pigeon_oracle_opinions_total{instance="quiet", correct="false"}', values: 0 3x89}
    alert_rule_test:
      - alertname: PigeonAccuracyFalling
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: bad, severity: info}
            exp_annotations: {summary: Under 80% of recent predictions came true. Run pigeon oracle on the box.}
