/registry/dm-operator.dev/dmsources/loading/one:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"one","namespace":"loading"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"one"},"port":14301,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:28Z'
    generation: 1
    name: one
    namespace: loading
    uid: 903fe050-a674-49ec-8cb2-dd372c2c69dd
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: one}
    port: 14301
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:31Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:31Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/loading/two:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"two","namespace":"loading"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"two"},"port":14302,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:29Z'
    generation: 1
    name: two
    namespace: loading
    uid: 62ab7218-2426-49e7-99e0-cfffd63f5f9c
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: two}
    port: 14302
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/sharding/one:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"one","namespace":"sharding"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"one"},"port":14301,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:18Z'
    generation: 1
    name: one
    namespace: sharding
    uid: 300a6400-5fc6-491e-b9d3-b8ad27add85b
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: one}
    port: 14301
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:18Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/sharding/two:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"two","namespace":"sharding"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"two"},"port":14302,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:18Z'
    generation: 1
    name: two
    namespace: sharding
    uid: dd4e735d-6893-4bca-bfda-e330dc151684
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: two}
    port: 14302
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:18Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/syncing/one:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"one","namespace":"syncing"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"one"},"port":14301,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:01Z'
    generation: 1
    name: one
    namespace: syncing
    uid: f89c0fe9-081a-482e-9162-c6913dd7c8ae
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: one}
    port: 14301
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:11Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:11Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:05Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/syncing/two:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"two","namespace":"syncing"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"two"},"port":14302,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:01Z'
    generation: 1
    name: two
    namespace: syncing
    uid: 18313cd5-e4bd-4f0f-bcd8-c481b79acbb3
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: two}
    port: 14302
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:05Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:05Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:05Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/updating/one:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"one","namespace":"updating"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"one"},"port":14301,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:33Z'
    generation: 1
    name: one
    namespace: updating
    uid: 67d9c6a6-6b83-4217-a46c-7f1299688bfd
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: one}
    port: 14301
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:36Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:36Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:33Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmsources/updating/two:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMSource
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMSource","metadata":{"annotations":{},"name":"two","namespace":"updating"},"spec":{"host":"127.0.0.1","passwordSecretRef":{"name":"two"},"port":14302,"user":"dm"}}
    creationTimestamp: '2026-12-30T03:09:33Z'
    generation: 1
    name: two
    namespace: updating
    uid: 85a59d8d-a04e-482f-b128-c513dfa6d773
  spec:
    host: 127.0.0.1
    passwordSecretRef: {key: password, name: two}
    port: 14302
    user: dm
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:36Z', message: every task that uses it runs this spec, observedGeneration: 1, reason: InForce, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:36Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:33Z', message: '', observedGeneration: 1, reason: InForce, status: 'False', type: Stalled}
    observedGeneration: 1
/registry/dm-operator.dev/dmtasks/loading/task:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMTask
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMTask","metadata":{"annotations":{},"name":"task","namespace":"loading"},"spec":{"load":{"threads":2},"sources":[{"name":"one"}],"tables":[{"from":{"schema":"loading","table":"*"}}],"target":{"host":"127.0.0.1","passwordSecretRef":{"name":"target"},"port":14303,"user":"dm"}}}
    creationTimestamp: '2026-12-30T03:09:29Z'
    finalizers: [dm-operator.dev/stop-subtasks]
    generation: 1
    name: task
    namespace: loading
    uid: ac1c8fc4-c609-4f02-85e0-540317d7678b
  spec:
    deletionPolicy: Retain
    load: {onDuplicate: Error, threads: 2}
    mode: All
    paused: false
    shardMode: Optimistic
    sources:
    - {name: one}
    sync: {batchSize: 5000}
    tables:
    - from: {schema: loading, table: '*'}
    target:
      host: 127.0.0.1
      passwordSecretRef: {key: password, name: target}
      port: 14303
      user: dm
    update: {pauseTimeout: 5m}
  status:
    answers: []
    appliedGeneration: 1
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:31Z', message: generation 1 is in force on every source, observedGeneration: 1, reason: Running, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:31Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Stalled}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: 'not known to be copied: one', observedGeneration: 1, reason: Loading, status: 'False', type: Loaded}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: 'behind, or not running: one', observedGeneration: 1, reason: Behind, status: 'False', type: CaughtUp}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: only a Full task finishes, observedGeneration: 1, reason: Continuous, status: 'False', type: Finished}
    - {lastTransitionTime: '2026-12-30T03:09:29Z', message: '', observedGeneration: 1, reason: NoConflict, status: 'False', type: SchemaConflict}
    configDigest: 55cedf305eab2929d8e5ff6e301cce0c
    merges: []
    observedGeneration: 1
    phase: Running
    readySources: 1/1
    sources:
    - acknowledged: true
      expectedStage: Running
      load: {etaSeconds: 3, percent: 71.1, rows: 32, totalRows: 45}
      missingRows: 0
      name: one
      position: binlog.000001:18248 (00000000-0000-0000-0000-000000000001:1-53)
      stage: Running
      unit: Load
      worker: worker-1
/registry/dm-operator.dev/dmtasks/sharding/task:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMTask
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMTask","metadata":{"annotations":{},"name":"task","namespace":"sharding"},"spec":{"sources":[{"name":"one"},{"name":"two"}],"tables":[{"from":{"schema":"sharding","table":"orders_*"},"to":{"table":"orders"}},{"from":{"schema":"sharding","table":"payments_*"},"to":{"table":"payments"}}],"target":{"host":"127.0.0.1","passwordSecretRef":{"name":"target"},"port":14303,"user":"dm"}}}
    creationTimestamp: '2026-12-30T03:09:18Z'
    finalizers: [dm-operator.dev/stop-subtasks]
    generation: 1
    name: task
    namespace: sharding
    uid: f90bd779-387e-4c34-a723-9d33100d9569
  spec:
    deletionPolicy: Retain
    load: {onDuplicate: Error, threads: 4}
    mode: All
    paused: false
    shardMode: Optimistic
    sources:
    - {name: one}
    - {name: two}
    sync: {batchSize: 5000}
    tables:
    - from: {schema: sharding, table: orders_*}
      to: {table: orders}
    - from: {schema: sharding, table: payments_*}
      to: {table: payments}
    target:
      host: 127.0.0.1
      passwordSecretRef: {key: password, name: target}
      port: 14303
      user: dm
    update: {pauseTimeout: 5m}
  status:
    answers: []
    appliedGeneration: 1
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: generation 1 is in force on every source, observedGeneration: 1, reason: Running, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:21Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:19Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Stalled}
    - {lastTransitionTime: '2026-12-30T03:09:22Z', message: '', observedGeneration: 1, reason: Loaded, status: 'True', type: Loaded}
    - {lastTransitionTime: '2026-12-30T03:09:28Z', message: 'behind, or not running: one', observedGeneration: 1, reason: Behind, status: 'False', type: CaughtUp}
    - {lastTransitionTime: '2026-12-30T03:09:19Z', message: only a Full task finishes, observedGeneration: 1, reason: Continuous, status: 'False', type: Finished}
    - {lastTransitionTime: '2026-12-30T03:09:19Z', message: '', observedGeneration: 1, reason: NoConflict, status: 'False', type: SchemaConflict}
    configDigest: 59f742fb972bedcca08c853ed26306cb
    lagSeconds: 13
    merges:
    - conflicts: []
      partlyDropped: []
      pending:
      - shards: ['one:`sharding`.`orders_1`']
        statement: RENAME COLUMN n TO total
        waitingFor: ['one:`sharding`.`orders_2`', 'two:`sharding`.`orders_3`']
      table: '`sharding`.`orders`'
    - conflicts: []
      partlyDropped:
      - column: n
        shards: ['one:`sharding`.`payments_1`']
      pending: []
      table: '`sharding`.`payments`'
    observedGeneration: 1
    phase: Running
    readySources: 2/2
    sources:
    - {acknowledged: true, expectedStage: Running, lagSeconds: 13, missingRows: 0, name: one, position: 'binlog.000001:19937 (00000000-0000-0000-0000-000000000001:1-58)', stage: Running, unit: Sync, worker: worker-0}
    - {acknowledged: true, expectedStage: Running, lagSeconds: 0, missingRows: 0, name: two, position: 'binlog.000001:2993 (00000000-0000-0000-0000-000000000002:1-10)', stage: Running, unit: Sync, worker: worker-0}
/registry/dm-operator.dev/dmtasks/syncing/task:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMTask
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMTask","metadata":{"annotations":{},"name":"task","namespace":"syncing"},"spec":{"sources":[{"name":"one"}],"tables":[{"from":{"schema":"syncing","table":"*"}}],"target":{"host":"127.0.0.1","passwordSecretRef":{"name":"target"},"port":14303,"user":"dm"}}}
    creationTimestamp: '2026-12-30T03:09:01Z'
    finalizers: [dm-operator.dev/stop-subtasks]
    generation: 1
    name: task
    namespace: syncing
    uid: f3c3793c-aa57-42f9-98d5-0913ccc77b77
  spec:
    deletionPolicy: Retain
    load: {onDuplicate: Error, threads: 4}
    mode: All
    paused: false
    shardMode: Optimistic
    sources:
    - {name: one}
    sync: {batchSize: 5000}
    tables:
    - from: {schema: syncing, table: '*'}
    target:
      host: 127.0.0.1
      passwordSecretRef: {key: password, name: target}
      port: 14303
      user: dm
    update: {pauseTimeout: 5m}
  status:
    answers: []
    appliedGeneration: 1
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:11Z', message: generation 1 is in force on every source, observedGeneration: 1, reason: Running, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:11Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:06Z', message: '', observedGeneration: 1, reason: Running, status: 'False', type: Stalled}
    - {lastTransitionTime: '2026-12-30T03:09:12Z', message: '', observedGeneration: 1, reason: Loaded, status: 'True', type: Loaded}
    - {lastTransitionTime: '2026-12-30T03:09:12Z', message: '', observedGeneration: 1, reason: CaughtUp, status: 'True', type: CaughtUp}
    - {lastTransitionTime: '2026-12-30T03:09:06Z', message: only a Full task finishes, observedGeneration: 1, reason: Continuous, status: 'False', type: Finished}
    - {lastTransitionTime: '2026-12-30T03:09:06Z', message: '', observedGeneration: 1, reason: NoConflict, status: 'False', type: SchemaConflict}
    configDigest: c0f185f3a466eece6cfcdfb0b4052a1a
    lagSeconds: 0
    merges: []
    observedGeneration: 1
    phase: Running
    readySources: 1/1
    sources:
    - {acknowledged: true, expectedStage: Running, lagSeconds: 0, missingRows: 0, name: one, position: 'binlog.000001:19937 (00000000-0000-0000-0000-000000000001:1-58)', stage: Running, unit: Sync, worker: worker-1}
/registry/dm-operator.dev/dmtasks/updating/task:
  apiVersion: dm-operator.dev/v1alpha1
  kind: DMTask
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"dm-operator.dev/v1alpha1","kind":"DMTask","metadata":{"annotations":{},"name":"task","namespace":"updating"},"spec":{"sources":[{"name":"one"},{"name":"two"}],"tables":[{"from":{"schema":"updating","table":"orders"}},{"from":{"schema":"updating","table":"invoices"}}],"target":{"host":"127.0.0.1","passwordSecretRef":{"name":"target"},"port":14303,"user":"dm"},"update":{"pauseTimeout":"876000h"}}}
    creationTimestamp: '2026-12-30T03:09:33Z'
    finalizers: [dm-operator.dev/stop-subtasks]
    generation: 2
    name: task
    namespace: updating
    uid: d8dfb6c5-815a-4be4-83a9-e64831d50a6f
  spec:
    deletionPolicy: Retain
    load: {onDuplicate: Error, threads: 4}
    mode: All
    paused: false
    shardMode: Optimistic
    sources:
    - {name: one}
    - {name: two}
    sync: {batchSize: 7}
    tables:
    - from: {schema: updating, table: orders}
    - from: {schema: updating, table: invoices}
    - from: {schema: updating, table: reviews}
    target:
      host: 127.0.0.1
      passwordSecretRef: {key: password, name: target}
      port: 14303
      user: dm
    update: {pauseTimeout: 876000h}
  status:
    answers: []
    appliedGeneration: 1
    conditions:
    - {lastTransitionTime: '2026-12-30T03:09:37Z', message: waiting for two to report Paused, observedGeneration: 2, reason: WaitingForPaused, status: 'False', type: Ready}
    - {lastTransitionTime: '2026-12-30T03:09:37Z', message: waiting for two to report Paused, observedGeneration: 2, reason: WaitingForPaused, status: 'True', type: Reconciling}
    - {lastTransitionTime: '2026-12-30T03:09:34Z', message: '', observedGeneration: 2, reason: WaitingForPaused, status: 'False', type: Stalled}
    - {lastTransitionTime: '2026-12-30T03:09:37Z', message: '', observedGeneration: 2, reason: ConfigNotApplied, status: 'False', type: Loaded}
    - {lastTransitionTime: '2026-12-30T03:09:37Z', message: '', observedGeneration: 2, reason: ConfigNotApplied, status: 'False', type: CaughtUp}
    - {lastTransitionTime: '2026-12-30T03:09:34Z', message: only a Full task finishes, observedGeneration: 2, reason: Continuous, status: 'False', type: Finished}
    - {lastTransitionTime: '2026-12-30T03:09:34Z', message: '', observedGeneration: 2, reason: NoConflict, status: 'False', type: SchemaConflict}
    configDigest: 3d336d1c18982549a209f2744abe609d
    merges: []
    observedGeneration: 2
    phase: Updating
    readySources: 0/2
    runningConfig: '{"version":1,"namespace":"updating","name":"task","uid":"d8dfb6c5-815a-4be4-83a9-e64831d50a6f","generation":1,"mode":"All","shardMode":"Optimistic","sources":[{"name":"one","server":{"host":"127.0.0.1","port":14301,"user":"dm","passwordSecretRef":{"name":"one","key":"password"}},"generation":1},{"name":"two","server":{"host":"127.0.0.1","port":14302,"user":"dm","passwordSecretRef":{"name":"two","key":"password"}},"generation":1}],"target":{"host":"127.0.0.1","port":14303,"user":"dm","passwordSecretRef":{"name":"target","key":"password"}},"tables":[{"from":{"schema":"updating","table":"orders","ignoreCase":false},"to":{}},{"from":{"schema":"updating","table":"invoices","ignoreCase":false},"to":{}}],"exclude":[],"filters":[],"load":{"threads":4,"onDuplicate":"Error"},"sync":{"batchSize":5000}}'
    sources:
    - {acknowledged: true, expectedStage: Stopped, missingRows: 0, name: one, position: 'binlog.000001:19937 (00000000-0000-0000-0000-000000000001:1-58)', stage: Paused, unit: Sync, worker: worker-0}
    - {acknowledged: false, expectedStage: Stopped, missingRows: 0, name: two, position: 'binlog.000001:2993 (00000000-0000-0000-0000-000000000002:1-10)', stage: Running, unit: Sync, worker: worker-1}
    update:
      step: WaitingForPaused
      waitingFor: [two]
