groups:
  - name: homing-pigeon
    rules:
      - alert: PigeonRunnerDown
        expr: up{job="pigeon"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The runner does not answer. Check the tunnel, then the box.

      # A quiet mailbox is fine: the transport is up for as long as it can poll or renew its watch.
      - alert: PigeonMailboxSilent
        expr: pigeon_transport_up == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No job can arrive by {{ $labels.transport }}. Run pigeon health on the box.

      - alert: PigeonOutboxStuck
        expr: pigeon_outbox_oldest_age_seconds > 900 or pigeon_outbox_given_up > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Replies are not leaving. Run pigeon inspect outbox on the box.

      - alert: PigeonKeyProbing
        expr: >-
          sum by (job, instance) (increase(pigeon_messages_refused_total{reason=~"bad_signature|undecryptable"}[1h])) >= 5
        labels: {severity: warning}
        annotations:
          summary: Someone is sending messages under a wrong key.

      - alert: PigeonRemediation
        expr: sum by (job, instance, tripwire) (increase(pigeon_remediations_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A job crossed the tripwire {{ $labels.tripwire }}. Run pigeon jobs on the box.

      - alert: PigeonAccuracyFalling
        expr: >-
          sum by (job, instance) (increase(pigeon_oracle_opinions_total{correct="true"}[6h]))
          / (sum by (job, instance) (increase(pigeon_oracle_opinions_total{correct=~"true|false"}[6h])) >= 20)
          < 0.8
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Under 80% of recent predictions came true. Run pigeon oracle on the box.
