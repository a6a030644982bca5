"""Finds a second writer in the target's own binlog, which has every commit in its true order.

A source's rows may come only from the process that last raised that source's epoch.
"""

import re
import subprocess

from tests.soak import bank, notes

_SIGNS = re.compile(
    r"\tthread_id=(?P<session>\d+)"
    r"|^### \w+ (?:INTO |FROM )?`dm_operator`.`epochs`\n(?:.*\n){3}###   @3='(?P<raised>\w+)'"
    rf"|^### \w+ (?:INTO |FROM )?`{bank.SCHEMA}`.`(?P<table>\w+)`\n.*\n###   @1='(?P<source>\w+)",
    re.MULTILINE,
)


class Writers:
    """`handovers` counts the times that another process took a source over."""

    def __init__(self, target, tap):
        self.rows = self.handovers = 0
        self._target, self._tap = target, tap
        self._read = {}
        self._holders = {}

    def audit(self):
        with self._target.connect() as session:
            files = session.rows("SHOW BINARY LOGS")
        for file, size, *_ in files:
            start, self._read[file] = self._read.get(file, 4), size
            if start < size:
                self._replay(file, self._decode(file, start, size))

    def _decode(self, file, start, stop):
        command = [self._target.program("mysqlbinlog"), "--no-defaults", "--verbose"]
        command += ["--base64-output=DECODE-ROWS", f"--start-position={start}"]
        command += [f"--stop-position={stop}", self._target.data / file]
        return subprocess.run(command, check=True, capture_output=True).stdout.decode("latin-1")

    def _replay(self, file, text):
        session = None
        for sign in _SIGNS.finditer(text):
            if sign["session"]:
                session = file, int(sign["session"])
                continue
            pid = self._tap.pids[session]
            if source := sign["raised"]:
                self.handovers += self._holders.get(source, pid) != pid
                self._holders[source] = pid
                continue
            self.rows += 1
            # A repair may have any source's owner delete a row that is no source's.
            if sign["source"] == notes.STRAY and pid in self._holders.values():
                continue
            holder = self._holders.get(sign["source"])
            assert pid == holder, (
                f"two writers: process {pid} wrote the rows of source {sign['source']} in "
                f"{sign['table']} after process {holder} had taken over ({file}, "
                f"session {session[1]})"
            )
