source-id: shard-1
from:
  host: mysql-1
  port: 3306
  user: reader
  password: source-hunter2
  security:
    ssl-ca: certs/ca.pem
---
source-id: Shard_2
enable-gtid: true
enable-relay: true
from:
  host: mysql-2
  port: 3307
  user: reader
