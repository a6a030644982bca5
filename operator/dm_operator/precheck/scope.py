"""What an edit needs checked. The rest is left alone, so that a dead source cannot block it."""

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import for_source


def changed_sources(new: TaskConfig, old: TaskConfig | None) -> list[str]:
    """Those that are new, are reached differently, or may have new tables to copy."""
    if old is None or _moved(new, old):
        return list(new.source_names)
    before = {source.name: source for source in old.sources}
    return [
        source.name
        for source in new.sources
        if source.name not in before
        or source.server != before[source.name].server
        or _widens(new, old, source.name)
    ]


def needs_target(new: TaskConfig, old: TaskConfig | None) -> bool:
    if old is None or changed_sources(new, old):
        return True
    narrows = (new.tables, new.exclude) != (old.tables, old.exclude)
    restarts = any(s.start_from != old.source(s.name).start_from for s in new.sources)
    return narrows or restarts or new.target != old.target or serial(new) > serial(old)


def serial(config: TaskConfig) -> int:
    return config.reload.serial if config.reload else 0


def _moved(new: TaskConfig, old: TaskConfig) -> bool:
    """Whether everything is to be copied to another target."""
    elsewhere = (new.target.host, new.target.port) != (old.target.host, old.target.port)
    return elsewhere and serial(new) > serial(old)


def _widens(new: TaskConfig, old: TaskConfig, source: str) -> bool:
    now, before = for_source(new.tables, source), for_source(old.tables, source)
    freed = set(for_source(old.exclude, source)) - set(for_source(new.exclude, source))
    # Dropping any rule but the last ones can hand its tables to a later rule.
    return now != before[: len(now)] or bool(freed)
