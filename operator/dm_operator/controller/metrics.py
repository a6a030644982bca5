"""The operator's metrics. A task's are read from its status at each scrape, so none outlives it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dm_operator.api.cutover import CutoverStatus
from dm_operator.api.status import SubtaskStatus
from dm_operator.controller.objects import CachedCutover, CachedTask

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)

UPDATE_SECONDS = Histogram(
    "dm_operator_update_duration_seconds",
    "From the first check of an edit until the task is Ready.",
    buckets=_BUCKETS,
)
PAUSE_WAIT_SECONDS = Histogram(
    "dm_operator_pause_wait_seconds",
    "From stopping every source until all had reported Paused.",
    buckets=_BUCKETS,
)
ERRORS = Counter("dm_operator_reconcile_errors", "Reconciles that failed.", ["reason"])
WARNINGS = Counter("dm_operator_warnings", "Problems reported on tasks.", ["reason"])

_TASK = ("namespace", "task")
_SOURCE = (*_TASK, "source")
_CUTOVER = (*_TASK, "cutover")
# Each gauge's labels and help, by its name after "dm_operator_".
_GAUGES = {
    "task_phase": ((*_TASK, "phase"), "1 for the phase that a task is in."),
    "task_condition": ((*_TASK, "type", "reason"), "1 if the condition holds, else 0."),
    "task_update_step": ((*_TASK, "step"), "1 for the step of an update under way."),
    "task_schema_conflicts": (_TASK, "Shard DDL conflicts shown in status."),
    "task_suspect_tables": (_TASK, "Target tables that are being compared with their sources."),
    "task_diverged_tables": (_TASK, "Target tables that are known to differ from their sources."),
    "cutover_state": ((*_CUTOVER, "state"), "1 for the state that a cutover has reached."),
    "cutover_condition": ((*_CUTOVER, "type", "reason"), "1 if the condition holds, else 0."),
    "cutover_downtime_seconds": (_CUTOVER, "Of the last switch or rollback."),
    "cutover_reverse_lag_seconds": (_CUTOVER, "How far the old sources are behind, if known."),
    "source_stage": ((*_SOURCE, "stage"), "1 for the stage that a subtask reports."),
    "source_lag_seconds": (_SOURCE, "How far the target is behind, if known."),
    "source_load_ratio": (_SOURCE, "The share of a running copy that is done."),
    "source_missing_rows": (_SOURCE, "Updates and deletes that found no row."),
}

_Sample = tuple[str, tuple[str, ...], float]


@dataclass(frozen=True, kw_only=True)
class MetricsSnapshot:
    """A standby has no tasks, so that replicas never count one twice."""

    leading: bool = False
    queue_depth: int = 0
    tasks: tuple[CachedTask, ...] = ()
    cutovers: tuple[CachedCutover, ...] = ()


class OperatorMetrics(Collector):
    def __init__(self, read: Callable[[], MetricsSnapshot]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        now = self._read()
        yield GaugeMetricFamily("dm_operator_leader", "1 while this operator leads.", now.leading)
        yield GaugeMetricFamily(
            "dm_operator_queue_depth", "Objects waiting to be reconciled.", now.queue_depth
        )
        gauges = {
            name: GaugeMetricFamily(f"dm_operator_{name}", text, labels=labels)
            for name, (labels, text) in _GAUGES.items()
        }
        for task in now.tasks:
            for name, labels, value in _task_samples(task):
                gauges[name].add_metric([task.namespace, task.name, *labels], value)
        for cutover in now.cutovers:
            for name, labels, value in _cutover_samples(cutover.status):
                own = [cutover.namespace, cutover.task, cutover.name]
                gauges[name].add_metric([*own, *labels], value)
        yield from gauges.values()


def _cutover_samples(status: CutoverStatus) -> Iterator[_Sample]:
    if status.state:
        yield "cutover_state", (status.state,), 1
    for condition in status.conditions:
        yield "cutover_condition", (condition.type, condition.reason), condition.status == "True"
    if status.downtime_seconds is not None:
        yield "cutover_downtime_seconds", (), status.downtime_seconds
    if status.reverse_lag_seconds is not None:
        yield "cutover_reverse_lag_seconds", (), status.reverse_lag_seconds


def _task_samples(task: CachedTask) -> Iterator[_Sample]:
    status = task.status
    if status.phase:
        yield "task_phase", (status.phase,), 1
    if status.update:
        yield "task_update_step", (status.update.step,), 1
    for condition in status.conditions:
        yield "task_condition", (condition.type, condition.reason), condition.status == "True"
    yield "task_schema_conflicts", (), sum(len(merge.conflicts) for merge in status.merges)
    yield "task_suspect_tables", (), status.suspect_tables or 0
    yield "task_diverged_tables", (), status.diverged_tables or 0
    for source in status.sources:
        yield from _source_samples(source)


def _source_samples(source: SubtaskStatus) -> Iterator[_Sample]:
    yield "source_stage", (source.name, source.stage), 1
    if source.lag_seconds is not None:
        yield "source_lag_seconds", (source.name,), source.lag_seconds
    if source.load:
        yield "source_load_ratio", (source.name,), source.load.percent / 100
    if source.missing_rows is not None:
        yield "source_missing_rows", (source.name,), source.missing_rows
