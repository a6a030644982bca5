"""A worker's metrics. They are read from its subtasks at each scrape, so none outlives one."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dm_operator.api.status import Stage
from dm_operator.worker.supervisor import Supervisor

_LABELS = ["namespace", "task", "source"]


class WorkerMetrics(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        stage = GaugeMetricFamily(
            "dm_worker_stage", "1 for the stage that a subtask is in.", labels=[*_LABELS, "stage"]
        )
        lag = GaugeMetricFamily(
            "dm_worker_lag_seconds", "How far the target is behind, if known.", labels=_LABELS
        )
        load = GaugeMetricFamily(
            "dm_worker_load_ratio", "The share of the copy that is done.", labels=_LABELS
        )
        missing = GaugeMetricFamily(
            "dm_worker_missing_rows", "Updates and deletes that found no row.", labels=_LABELS
        )
        rows = CounterMetricFamily("dm_worker_rows", "Rows written to the target.", labels=_LABELS)
        errors = CounterMetricFamily(
            "dm_worker_errors", "Attempts that ended in an error.", labels=[*_LABELS, "reason"]
        )
        for subtask in self._supervisor.subtasks():
            if subtask.config is None:
                continue
            labels = [subtask.config.namespace, subtask.config.name, subtask.source]
            current = subtask.verdict.stage
            for each in Stage:
                stage.add_metric([*labels, each], each is current)
            rows.add_metric(labels, subtask.applied_rows)
            for reason, count in subtask.errors.items():
                errors.add_metric([*labels, reason], count)
            if progress := subtask.progress:
                missing.add_metric(labels, progress.missing_rows)
                if progress.lag_seconds is not None:
                    lag.add_metric(labels, progress.lag_seconds)
                if progress.loaded or progress.load:
                    percent = progress.load.percent if progress.load else 0
                    load.add_metric(labels, 1 if progress.loaded else percent / 100)
        yield GaugeMetricFamily(
            "dm_worker_registered",
            "1 while the worker holds its lease.",
            self._supervisor.registered,
        )
        yield from (stage, lag, load, missing, rows, errors)
