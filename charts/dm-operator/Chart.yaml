apiVersion: v2
name: dm-operator
description: The operator, its workers and their etcd, for MySQL to MySQL/TiDB migrations
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [mysql, tidb, migration, replication]
