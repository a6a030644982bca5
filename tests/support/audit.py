"""Replays etcd's history to check the barrier, knowing only the documented keys and fields."""

TASKS = "/dm/v1/tasks/"


def audit(etcd, uid=None, *, after=1):
    """Fail if a config was replaced before every source answered Paused. Return the updates seen.

    `etcd` is a sandbox `Etcd`. With `after`, only updates later than that revision are counted.
    """
    return audit_history(etcd.history(TASKS + (f"{uid}/" if uid else "")), after=after)


def audit_history(writes, *, after=1):
    tasks, updates = {}, 0
    revisions = {}
    for write in writes:
        revisions.setdefault(write.revision, []).append(write)
    for revision, batch in revisions.items():
        located = [(*write.key.removeprefix(TASKS).split("/", 1), write) for write in batch]
        # Judged on the state before the revision, so that a transaction can't vouch for itself.
        for uid, key, write in located:
            if key == "config" and write.value and "config" in tasks.get(uid, {}):
                _check_barrier(tasks[uid], f"task {uid}, revision {revision}")
                updates += revision > after
        for uid, key, write in located:
            if write.value is None:
                tasks.get(uid, {}).pop(key, None)
            else:
                tasks.setdefault(uid, {})[key] = write
    return updates


def _check_barrier(keys, where):
    assert "expect" in keys, f"{where}: config written with no expected stages"
    expect = keys["expect"]
    stages = expect.json["stages"]
    # A source that a config has just added, and that was never asked to run, has no subtask yet.
    started = {key.removeprefix("owner/") for key in keys if key.startswith("owner/")}
    listed = {source["name"] for source in keys["config"].json["sources"]}
    for source in sorted(stages.keys() | (listed & started)):
        fault = f"{where}: config written while {source}"
        assert stages.get(source) == "Stopped", f"{fault} was not expected Stopped"
        report, owner = keys.get(f"report/{source}"), keys.get(f"owner/{source}")
        assert report, f"{fault} had not reported"
        assert report.json["stage"] == "Paused", f"{fault} was {report.json['stage']}"
        assert report.json["answers"] == expect.revision, f"{fault} had answered an earlier stop"
        assert owner, f"{fault} had no owner"
        assert owner.revision < report.revision, f"{fault} had a former owner's report"
    assert "latch" in keys, f"{where}: config written without the latch"
