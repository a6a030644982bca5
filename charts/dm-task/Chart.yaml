apiVersion: v2
name: dm-task
description: DMSources and DMTasks for dm-operator
type: application
version: 0.1.0
keywords: [mysql, tidb, migration, replication]
