"""A source that can fail over: a primary, and a replica that follows it by GTID."""

from dm_operator.sandbox.mysql import MySQLServer
from tests.support.waiting import eventually


class Pair:
    """In all else it stands for the server that is the primary now."""

    def __init__(self, directory, name):
        self.primary, self.replica = self.servers = [
            MySQLServer(directory / f"{name}-{side}", name=f"{name}-{side}") for side in "ab"
        ]
        self.replica.passwords = self.primary.passwords

    def __getattr__(self, name):
        return getattr(self.primary, name)

    def follow(self):
        up = self.primary.endpoint("dm")
        with self.replica.connect() as session:
            session.execute("SET GLOBAL super_read_only = ON")
            session.execute(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = %s, SOURCE_PORT = %s, "
                "SOURCE_USER = %s, SOURCE_PASSWORD = %s, SOURCE_AUTO_POSITION = 1, "
                "GET_SOURCE_PUBLIC_KEY = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000",
                [up.host, up.port, up.user, up.password],
            )
            session.execute("START REPLICA")

    def fail_over(self, link):
        """The replica has every commit, as with semi-synchronous replication. The task need not."""
        with self.primary.connect() as old, self.replica.connect() as new:
            old.execute("SET GLOBAL super_read_only = ON")
            last = old.value("SELECT @@gtid_executed")
            eventually(
                lambda: new.value("SELECT GTID_SUBSET(%s, @@gtid_executed)", [last]),
                what="the replica to have every commit",
            )
            self.primary.kill()
            for statement in ("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = OFF"):
                new.execute(statement)
        self.primary, self.replica = self.replica, self.primary
        link.upstream_port = self.primary.port
        self.replica.start()
        self.follow()
