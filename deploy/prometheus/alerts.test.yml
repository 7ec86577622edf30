# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: up{job="zipper",instance="a"}
        values: 1x10 0x2 1x5 0x20
    alert_rule_test:
      - { alertname: ZipperDown, eval_time: 12m, exp_alerts: [] }
      - { alertname: ZipperDown, eval_time: 21m, exp_alerts: [] }
      - alertname: ZipperDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "zipper is not answering."
              runbook: docs/monitoring.md#zipperdown

  - interval: 1m
    input_series:
      - series: process_start_time_seconds{job="zipper",instance="a"}
        values: 1x10 2x10 3 4 5 6x10
    alert_rule_test:
      - { alertname: ZipperRestarting, eval_time: 20m, exp_alerts: [] }
      - alertname: ZipperRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "zipper keeps restarting."
              runbook: docs/monitoring.md#zipperrestarting

  - interval: 1m
    input_series:
      - series: zipper_ready{job="zipper",instance="a"}
        values: 1x5 0x5 1 0x20
    alert_rule_test:
      - { alertname: ZipperNotReady, eval_time: 11m, exp_alerts: [] }
      - alertname: ZipperNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "zipper is not consuming all its topics. /readyz says why."
              runbook: docs/monitoring.md#zippernotready

  - interval: 1m
    input_series:
      - series: zipper_lag_seconds{job="zipper",instance="a",topic="t",partition="0"}
        values: 0+60x40
      - series: zipper_lag_seconds{job="zipper",instance="a",topic="t",partition="1"}
        values: 1x40
    alert_rule_test:
      - { alertname: ZipperLagging, eval_time: 20m, exp_alerts: [] }
      - alertname: ZipperLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "zipper is over 15 minutes behind Kafka."
              runbook: docs/monitoring.md#zipperlagging

  - interval: 1m
    input_series:
      - series: zipper_idle_seconds{job="zipper",instance="a"}
        values: 0+60x90
      - series: zipper_ready{job="zipper",instance="a"}
        values: 1x60 0x9 1x20
    alert_rule_test:
      - { alertname: ZipperNoRecords, eval_time: 50m, exp_alerts: [] }
      - { alertname: ZipperNoRecords, eval_time: 65m, exp_alerts: [] }
      - alertname: ZipperNoRecords
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "No record has arrived for an hour, not even a heartbeat."
              runbook: docs/monitoring.md#zippernorecords

  - interval: 1m
    input_series:
      - series: zipper_in_doubt{job="zipper",instance="a",table="db.t"}
        values: 0x5 1x3 0x5 1x30
    alert_rule_test:
      - { alertname: ZipperInDoubt, eval_time: 20m, exp_alerts: [] }
      - alertname: ZipperInDoubt
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a, table: db.t }
            exp_annotations:
              summary: "A table's rows have changed in a way that no message shows."
              runbook: docs/monitoring.md#zipperindoubt

  - interval: 1m
    input_series:
      - series: zipper_dead_letters{job="zipper",instance="a"}
        values: 0x5 2x2 0x5 1x20
    alert_rule_test:
      - { alertname: ZipperDeadLetters, eval_time: 7m, exp_alerts: [] }
      - { alertname: ZipperDeadLetters, eval_time: 12m, exp_alerts: [] }
      - alertname: ZipperDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "Records are parked, so the history lacks their changes."
              runbook: docs/monitoring.md#zipperdeadletters

  - interval: 1m
    input_series:
      - series: zipper_lost_events{job="zipper",instance="a",table="db.t"}
        values: 0x5 1x2 0x10 3x100
    alert_rule_test:
      - { alertname: ZipperLostEvents, eval_time: 8m, exp_alerts: [] }
      - { alertname: ZipperLostEvents, eval_time: 15m, exp_alerts: [] }
      - { alertname: ZipperLostEvents, eval_time: 100m, exp_alerts: [] }
      - alertname: ZipperLostEvents
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a, table: db.t }
            exp_annotations:
              summary: "Events of db.t were lost before they reached zipper."
              runbook: docs/monitoring.md#zipperlostevents

  - interval: 1m
    input_series:
      - series: zipper_changes_after_complete_total{job="zipper",instance="a",table="db.t"}
        values: 4x20 5x100
    alert_rule_test:
      - { alertname: ZipperCompleteDayChanged, eval_time: 15m, exp_alerts: [] }
      - { alertname: ZipperCompleteDayChanged, eval_time: 100m, exp_alerts: [] }
      - alertname: ZipperCompleteDayChanged
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a, table: db.t }
            exp_annotations:
              summary: "A day of db.t changed after it was reported complete."
              runbook: docs/monitoring.md#zippercompletedaychanged

  - interval: 1m
    input_series:
      - series: zipper_hold_age_seconds{job="zipper",instance="a",table="db.t"}
        values: 0+60x300 0x10
    alert_rule_test:
      - { alertname: ZipperTableHeld, eval_time: 200m, exp_alerts: [] }
      - { alertname: ZipperTableHeld, eval_time: 305m, exp_alerts: [] }
      - alertname: ZipperTableHeld
        eval_time: 250m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a, table: db.t }
            exp_annotations:
              summary: "db.t has been held for over 4 hours."
              runbook: docs/monitoring.md#zippertableheld

  - interval: 1m
    input_series:
      - series: zipper_checkpoint_age_seconds{job="zipper",instance="a"}
        values: 9000+60x120
      - series: zipper_checkpoint_every_seconds{job="zipper",instance="a"}
        values: 3600x120
      - series: zipper_checkpoint_lag_frames{job="zipper",instance="a"}
        values: 0x60 7x60
    alert_rule_test:
      - { alertname: ZipperCheckpointOverdue, eval_time: 55m, exp_alerts: [] }
      - { alertname: ZipperCheckpointOverdue, eval_time: 70m, exp_alerts: [] }
      - alertname: ZipperCheckpointOverdue
        eval_time: 100m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "Checkpoints are not being made, so old deltas cannot expire."
              runbook: docs/monitoring.md#zippercheckpointoverdue

  - interval: 1m
    input_series:
      - series: zipper_backup_lag_seconds{job="zipper",instance="a"}
        values: 20x20 0+60x40
      - series: zipper_backup_failing{job="zipper",instance="a"}
        values: 0 1 1 0x60
    alert_rule_test:
      - { alertname: ZipperBackupBehind, eval_time: 2m, exp_alerts: [] }
      - { alertname: ZipperBackupBehind, eval_time: 30m, exp_alerts: [] }
      - alertname: ZipperBackupBehind
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "The backup lacks recent history."
              runbook: docs/monitoring.md#zipperbackupbehind

  - interval: 1m
    input_series:
      - series: zipper_export_lag_seconds{job="zipper",instance="a"}
        values: 0+60x200
      - series: zipper_export_every_seconds{job="zipper",instance="a"}
        values: 3600x200
      - series: zipper_export_failing{job="zipper",instance="a"}
        values: 0 1x5 0x200
    alert_rule_test:
      - { alertname: ZipperExportBehind, eval_time: 5m, exp_alerts: [] }
      - { alertname: ZipperExportBehind, eval_time: 140m, exp_alerts: [] }
      - alertname: ZipperExportBehind
        eval_time: 160m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "The scheduled export is failing or out of date."
              runbook: docs/monitoring.md#zipperexportbehind

  - interval: 1m
    input_series:
      - series: zipper_changelog_lag_seconds{job="zipper",instance="a"}
        values: 0+60x40
    alert_rule_test:
      - { alertname: ZipperChangelogBehind, eval_time: 20m, exp_alerts: [] }
      - alertname: ZipperChangelogBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "The changelog is over 15 minutes behind."
              runbook: docs/monitoring.md#zipperchangelogbehind

  - interval: 1m
    input_series:
      - series: zipper_cluster_owner{job="zipper",instance="a"}
        values: 1x5 0x20
      - series: zipper_cluster_owner{job="zipper",instance="b"}
        values: 0x6 1x5 0x13
      - series: zipper_cluster_standbys{job="zipper",instance="c"}
        values: 1x2 0x30
    alert_rule_test:
      - { alertname: ZipperNoOwner, eval_time: 10m, exp_alerts: [] }
      - alertname: ZipperNoOwner
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper }
            exp_annotations:
              summary: "No node of the cluster is the owner, so nothing is consumed."
              runbook: docs/monitoring.md#zippernoowner
      - { alertname: ZipperNoStandby, eval_time: 10m, exp_alerts: [] }
      - alertname: ZipperNoStandby
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: c }
            exp_annotations:
              summary: "No node could take over from the cluster's owner."
              runbook: docs/monitoring.md#zippernostandby

  - interval: 1m
    input_series:
      - series: zipper_cluster_shards{job="zipper",instance="a",copies="0"}
        values: 0x5 2x5 0x70
      - series: zipper_cluster_shards{job="zipper",instance="a",copies="1"}
        values: 0x5 4x75
      - series: zipper_cluster_standbys{job="zipper",instance="a"}
        values: 2x80
    alert_rule_test:
      - { alertname: ZipperShardLost, eval_time: 7m, exp_alerts: [] }
      - alertname: ZipperShardLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a, copies: "0" }
            exp_annotations:
              summary: "No node holds some of the shards, so nothing can be read."
              runbook: docs/monitoring.md#zippershardlost
      - { alertname: ZipperShardAlone, eval_time: 50m, exp_alerts: [] }
      - alertname: ZipperShardAlone
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a, copies: "1" }
            exp_annotations:
              summary: "Some shards have been on only one node for an hour."
              runbook: docs/monitoring.md#zippershardalone

  - interval: 1m
    input_series:
      - series: zipper_disk_free_bytes{job="zipper",instance="a"}
        values: 600-2x200
      - series: zipper_disk_size_bytes{job="zipper",instance="a"}
        values: 1000x200
    alert_rule_test:
      - { alertname: ZipperDiskFilling, eval_time: 90m, exp_alerts: [] }
      - alertname: ZipperDiskFilling
        eval_time: 130m
        exp_alerts:
          - exp_labels: { severity: critical, job: zipper, instance: a }
            exp_annotations:
              summary: "The data's volume is nearly full, or will be within a day."
              runbook: docs/monitoring.md#zipperdiskfilling

  - interval: 1m
    input_series:
      - series: zipper_rocksdb_stalled{job="zipper",instance="a"}
        values: 0x20 1 1 0x20 1x40
    alert_rule_test:
      - { alertname: ZipperWritesStalled, eval_time: 40m, exp_alerts: [] }
      - alertname: ZipperWritesStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, job: zipper, instance: a }
            exp_annotations:
              summary: "RocksDB is holding writes back most of the time."
              runbook: docs/monitoring.md#zipperwritesstalled
