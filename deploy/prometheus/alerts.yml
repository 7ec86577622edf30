# `runbook` is a place in zipper's repository. The tests are in alerts.test.yml.
groups:
  - name: zipper
    rules:
      - alert: ZipperDown
        expr: up{job="zipper"} == 0 or absent(up{job="zipper"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "zipper is not answering."
          runbook: docs/monitoring.md#zipperdown

      - alert: ZipperRestarting
        expr: changes(process_start_time_seconds{job="zipper"}[30m]) > 3
        labels: { severity: critical }
        annotations:
          summary: "zipper keeps restarting."
          runbook: docs/monitoring.md#zipperrestarting

      - alert: ZipperNotReady
        expr: zipper_ready == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "zipper is not consuming all its topics. /readyz says why."
          runbook: docs/monitoring.md#zippernotready

      - alert: ZipperLagging
        expr: max without (topic, partition) (zipper_lag_seconds) > 900
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "zipper is over 15 minutes behind Kafka."
          runbook: docs/monitoring.md#zipperlagging

      - alert: ZipperNoRecords
        expr: zipper_idle_seconds > 3600 and zipper_ready == 1
        labels: { severity: warning }
        annotations:
          summary: "No record has arrived for an hour, not even a heartbeat."
          runbook: docs/monitoring.md#zippernorecords

      - alert: ZipperInDoubt
        expr: zipper_in_doubt > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "A table's rows have changed in a way that no message shows."
          runbook: docs/monitoring.md#zipperindoubt

      - alert: ZipperDeadLetters
        expr: zipper_dead_letters > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Records are parked, so the history lacks their changes."
          runbook: docs/monitoring.md#zipperdeadletters

      - alert: ZipperLostEvents
        expr: zipper_lost_events > (zipper_lost_events offset 1h or zipper_lost_events * 0)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Events of {{ $labels.table }} were lost before they reached zipper."
          runbook: docs/monitoring.md#zipperlostevents

      - alert: ZipperCompleteDayChanged
        expr: increase(zipper_changes_after_complete_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A day of {{ $labels.table }} changed after it was reported complete."
          runbook: docs/monitoring.md#zippercompletedaychanged

      - alert: ZipperTableHeld
        expr: zipper_hold_age_seconds > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} has been held for over 4 hours."
          runbook: docs/monitoring.md#zippertableheld

      - alert: ZipperCheckpointOverdue
        expr: >-
          zipper_checkpoint_age_seconds > 2 * zipper_checkpoint_every_seconds
          and zipper_checkpoint_lag_frames > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Checkpoints are not being made, so old deltas cannot expire."
          runbook: docs/monitoring.md#zippercheckpointoverdue

      - alert: ZipperBackupBehind
        expr: zipper_backup_lag_seconds > 900 or zipper_backup_failing == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The backup lacks recent history."
          runbook: docs/monitoring.md#zipperbackupbehind

      - alert: ZipperExportBehind
        expr: >-
          zipper_export_lag_seconds > 2 * zipper_export_every_seconds
          or zipper_export_failing == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The scheduled export is failing or out of date."
          runbook: docs/monitoring.md#zipperexportbehind

      - alert: ZipperChangelogBehind
        expr: zipper_changelog_lag_seconds > 900
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The changelog is over 15 minutes behind."
          runbook: docs/monitoring.md#zipperchangelogbehind

      - alert: ZipperNoOwner
        expr: max without (instance, pod) (zipper_cluster_owner) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No node of the cluster is the owner, so nothing is consumed."
          runbook: docs/monitoring.md#zippernoowner

      - alert: ZipperNoStandby
        expr: zipper_cluster_standbys == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No node could take over from the cluster's owner."
          runbook: docs/monitoring.md#zippernostandby

      - alert: ZipperShardLost
        expr: zipper_cluster_shards{copies="0"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No node holds some of the shards, so nothing can be read."
          runbook: docs/monitoring.md#zippershardlost

      - alert: ZipperShardAlone
        expr: zipper_cluster_shards{copies="1"} > 0 and ignoring (copies) zipper_cluster_standbys > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Some shards have been on only one node for an hour."
          runbook: docs/monitoring.md#zippershardalone

      - alert: ZipperDiskFilling
        expr: >-
          zipper_disk_free_bytes / zipper_disk_size_bytes < 0.1
          or predict_linear(zipper_disk_free_bytes[6h], 86400) < 0
          and zipper_disk_free_bytes / zipper_disk_size_bytes < 0.4
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The data's volume is nearly full, or will be within a day."
          runbook: docs/monitoring.md#zipperdiskfilling

      - alert: ZipperWritesStalled
        expr: avg_over_time(zipper_rocksdb_stalled[15m]) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "RocksDB is holding writes back most of the time."
          runbook: docs/monitoring.md#zipperwritesstalled
