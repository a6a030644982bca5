"""etcd's whole history, copied out before each compaction."""

from collections import Counter

from tests.support.audit import TASKS, audit_history


class History:
    def __init__(self, etcd):
        self._etcd = etcd
        self._writes = []
        self._revision = 1

    def collect(self):
        """Return the revision up to which it is now complete."""
        writes = self._etcd.history(after=self._revision)
        self._revision = writes[-1].revision if writes else self._revision
        self._writes += [w for w in writes if w.key.startswith(TASKS) and "/progress/" not in w.key]
        return self._revision

    def audit(self):
        """Fail if a config passed the barrier early. Return the number of updates."""
        self.collect()
        return audit_history(self._writes)

    def failures(self):
        """What subtasks have reported as needing a person, though a retry may have hidden it."""
        reports = (write.json for write in self._writes if "/report/" in write.key and write.value)
        return Counter(
            f"{report['reason']}: {report['message']}"
            for report in reports
            # The faults kill subtasks, which is rightly reported.
            if report["stage"] == "Failed" and "killed by signal 9" not in report["message"]
        )
