# templates/monitoring.yaml fills in $job and $lagSeconds. docs/runbook.md has an entry for each.
- alert: DMTaskStalled
  expr: >-
    max by (namespace, task, reason)
    (dm_operator_task_condition{job=$job, type="Stalled", reason!~"SchemaConflict|Diverged"}) == 1
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.task }} needs a person: {{ $labels.reason }}."

# Without the reason, so that a task that fails in changing ways does not reset the clock.
- alert: DMTaskNotReady
  expr: max by (namespace, task) (dm_operator_task_condition{job=$job, type="Ready"}) == 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.task }} has not been Ready for 15 minutes."

- alert: DMSchemaConflict
  expr: max by (namespace, task) (dm_operator_task_schema_conflicts{job=$job}) > 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: "The shards of {{ $labels.namespace }}/{{ $labels.task }} disagree about a schema."

- alert: DMTaskDiverged
  expr: max by (namespace, task) (dm_operator_task_diverged_tables{job=$job}) > 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: "The target of {{ $labels.namespace }}/{{ $labels.task }} differs from its sources."

- alert: DMCutoverNeedsAPerson
  expr: max by (namespace, cutover, reason) (dm_operator_cutover_condition{job=$job,type=~"Stalled|LateWrites"}) == 1
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "The cutover {{ $labels.namespace }}/{{ $labels.cutover }} needs a person: {{ $labels.reason }}."

- alert: DMSourceLagging
  expr: max by (namespace, task, source) (dm_operator_source_lag_seconds{job=$job}) > $lagSeconds
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: >-
      {{ $labels.namespace }}/{{ $labels.task }} is {{ $value | humanizeDuration }}
      behind {{ $labels.source }}.

- alert: DMMissingRows
  expr: max by (namespace, task, source) (delta(dm_operator_source_missing_rows{job=$job}[1h])) > 0
  labels: {severity: warning}
  annotations:
    summary: >-
      {{ $labels.source }} changed rows that the target of
      {{ $labels.namespace }}/{{ $labels.task }} lacks.

- alert: DMSubtaskFlapping
  expr: sum by (namespace, task, source) (increase(dm_worker_errors_total{job=$job}[15m])) > 5
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.source }} of {{ $labels.namespace }}/{{ $labels.task }} keeps failing."

# The alerts on tasks are blind while this one fires.
- alert: DMOperatorNoLeader
  expr: absent(dm_operator_leader{job=$job} == 1)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No operator leads, so edits, failover and status are at a standstill.

- alert: DMOperatorErrors
  expr: sum by (reason) (increase(dm_operator_reconcile_errors_total{job=$job}[10m])) > 5
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "Reconciles keep failing: {{ $labels.reason }}."

- alert: DMWorkerUnregistered
  expr: max by (pod) (dm_worker_registered{job=$job}) == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} holds no lease, so it runs nothing."

- alert: DMPodDown
  expr: max by (pod) (up{job=$job}) == 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} does not answer scrapes."

- alert: DMEtcdNearlyFull
  expr: >-
    max by (pod)
    (etcd_mvcc_db_total_size_in_bytes{job=$job} / etcd_server_quota_backend_bytes{job=$job}) > 0.8
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} has used {{ $value | humanizePercentage }} of its quota."
