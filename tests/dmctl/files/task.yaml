name: orders
task-mode: incremental
shard-mode: optimistic
case-sensitive: false

target-database:
  host: tidb.example.com
  port: 4000
  user: writer
  password: target-hunter2

mysql-instances:
  - source-id: shard-1
    meta:
      binlog-name: binlog.000042
      binlog-pos: 1570
    block-allow-list: shop
    route-rules: [orders, shop]
    filter-rules: [keep-history]
    mydumper-thread: 8
  - source-id: Shard_2
    meta:
      binlog-gtid: 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-77
    block-allow-list: shop
    route-rules: [orders, shop]
    mydumper-thread: 8
    syncer:
      worker-count: 32

block-allow-list:
  shop:
    do-dbs: ["shop_*"]
    ignore-tables:
      - db-name: "shop_*"
        tbl-name: "~^(tmp|café)_"

routes:
  orders:
    schema-pattern: "shop_*"
    table-pattern: "orders_*"
    target-schema: shop
    target-table: orders
  shop:
    schema-pattern: "shop_*"
    target-schema: shop

filters:
  keep-history:
    schema-pattern: "shop_*"
    table-pattern: "orders_*"
    events: [delete, truncate table]
    action: Ignore
