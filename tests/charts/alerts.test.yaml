# For `promtool test rules`. Each alert has a series that fires it and one that must not.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: tasks that are not Ready
    interval: 1m
    input_series:
      - {series: 'dm_operator_task_condition{job="dm",namespace="n",task="bad",type="Stalled",reason="InvalidSpec"}', values: 1x30}
      - {series: 'dm_operator_task_condition{job="dm",namespace="n",task="split",type="Stalled",reason="SchemaConflict"}', values: 1x30}
      - {series: 'dm_operator_task_schema_conflicts{job="dm",namespace="n",task="split"}', values: 1x30}
      - {series: 'dm_operator_task_condition{job="dm",namespace="n",task="good",type="Stalled",reason="Running"}', values: 0x30}
      - {series: 'dm_operator_task_condition{job="dm",namespace="n",task="good",type="Ready",reason="Running"}', values: 1x30}
      - {series: 'dm_operator_task_schema_conflicts{job="dm",namespace="n",task="good"}', values: 0x30}
      - {series: 'dm_operator_task_condition{job="other",namespace="n",task="theirs",type="Stalled",reason="InvalidSpec"}', values: 1x30}
      - {series: 'dm_operator_task_condition{job="dm",namespace="n",task="wrong",type="Stalled",reason="Diverged"}', values: 1x30}
      - {series: 'dm_operator_task_diverged_tables{job="dm",namespace="n",task="wrong"}', values: 2x30}
      - {series: 'dm_operator_task_diverged_tables{job="dm",namespace="n",task="mended"}', values: 0 1 1 0x27}
      # Both the reason and the leader change midway.
      - {series: 'dm_operator_task_condition{job="dm",pod="a",namespace="n",task="slow",type="Ready",reason="NoWorker"}', values: 0x9 stale}
      - {series: 'dm_operator_task_condition{job="dm",pod="b",namespace="n",task="slow",type="Ready",reason="Starting"}', values: _x10 0x20}
    alert_rule_test:
      - {alertname: DMTaskStalled, eval_time: 4m}
      - alertname: DMTaskStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", task: bad, reason: InvalidSpec}
            exp_annotations: {summary: "n/bad needs a person: InvalidSpec."}
      - alertname: DMSchemaConflict
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", task: split}
            exp_annotations: {summary: The shards of n/split disagree about a schema.}
      - alertname: DMTaskDiverged
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", task: wrong}
            exp_annotations: {summary: The target of n/wrong differs from its sources.}
      - {alertname: DMTaskNotReady, eval_time: 14m}
      - alertname: DMTaskNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", task: slow}
            exp_annotations: {summary: n/slow has not been Ready for 15 minutes.}

  - name: sources
    interval: 1m
    input_series:
      - {series: 'dm_operator_source_lag_seconds{job="dm",namespace="n",task="t",source="bad"}', values: 600x90}
      - {series: 'dm_operator_source_lag_seconds{job="dm",namespace="n",task="t",source="burst"}', values: 0x14 900x5 0x70}
      - {series: 'dm_operator_source_missing_rows{job="dm",namespace="n",task="t",source="bad"}', values: 0x9 3x80}
      - {series: 'dm_operator_source_missing_rows{job="dm",namespace="n",task="t",source="old"}', values: 7x90}
      - {series: 'dm_worker_errors_total{job="dm",namespace="n",task="t",source="bad",reason="Unreachable"}', values: 0+2x90}
      - {series: 'dm_worker_errors_total{job="dm",namespace="n",task="t",source="burst",reason="Unreachable"}', values: 0x14 9x75}
    alert_rule_test:
      - alertname: DMSourceLagging
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", task: t, source: bad}
            exp_annotations: {summary: n/t is 10m 0s behind bad.}
      - alertname: DMMissingRows
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", task: t, source: bad}
            exp_annotations: {summary: bad changed rows that the target of n/t lacks.}
      - {alertname: DMMissingRows, eval_time: 80m}
      - alertname: DMSubtaskFlapping
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", task: t, source: bad}
            exp_annotations: {summary: bad of n/t keeps failing.}

  - name: the leader steps down, and later the standby goes too
    interval: 1m
    input_series:
      - {series: 'dm_operator_leader{job="dm",pod="a"}', values: 1x9 0x10 stale}
      - {series: 'dm_operator_leader{job="dm",pod="b"}', values: 0x20 stale}
    alert_rule_test:
      - {alertname: DMOperatorNoLeader, eval_time: 9m}
      - alertname: DMOperatorNoLeader
        eval_time: 16m
        exp_alerts: &leaderless
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No operator leads, so edits, failover and status are at a standstill."}
      - {alertname: DMOperatorNoLeader, eval_time: 40m, exp_alerts: *leaderless}

  - name: pods
    interval: 1m
    input_series:
      - {series: 'dm_operator_reconcile_errors_total{job="dm",reason="Forbidden"}', values: 0+2x30}
      - {series: 'dm_operator_reconcile_errors_total{job="dm",reason="Conflict"}', values: 50x30}
      - {series: 'dm_worker_registered{job="dm",pod="bad"}', values: 0x30}
      - {series: 'dm_worker_registered{job="dm",pod="good"}', values: 1x30}
      - {series: 'up{job="dm",pod="bad"}', values: 0x30}
      - {series: 'up{job="dm",pod="good"}', values: 1x30}
      - {series: 'up{job="other",pod="theirs"}', values: 0x30}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="dm",pod="bad"}', values: 90x30}
      - {series: 'etcd_server_quota_backend_bytes{job="dm",pod="bad"}', values: 100x30}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="dm",pod="good"}', values: 10x30}
      - {series: 'etcd_server_quota_backend_bytes{job="dm",pod="good"}', values: 100x30}
    alert_rule_test:
      - alertname: DMOperatorErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, reason: Forbidden}
            exp_annotations: {summary: "Reconciles keep failing: Forbidden."}
      - alertname: DMWorkerUnregistered
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, pod: bad}
            exp_annotations: {summary: "bad holds no lease, so it runs nothing."}
      - alertname: DMPodDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, pod: bad}
            exp_annotations: {summary: bad does not answer scrapes.}
      - alertname: DMEtcdNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, pod: bad}
            exp_annotations: {summary: bad has used 90% of its quota.}
  - name: cutovers
    interval: 1m
    input_series:
      - {series: 'dm_operator_cutover_condition{job="dm",namespace="n",cutover="late",type="LateWrites",reason="LateWrites"}', values: 1x5}
      - {series: 'dm_operator_cutover_condition{job="dm",namespace="n",cutover="good",type="Ready",reason="Switched"}', values: 1x5}
    alert_rule_test:
      - alertname: DMCutoverNeedsAPerson
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", cutover: late, reason: LateWrites}
            exp_annotations: {summary: "The cutover n/late needs a person: LateWrites."}
