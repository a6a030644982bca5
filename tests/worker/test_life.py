from dataclasses import replace

import pytest

from dm_operator.api.status import Stage
from dm_operator.problem import Problem
from dm_operator.worker.life import Life, Order, Step, next_alarm, next_step, verdict

RUN = Order(run=True, answers=10, config_revision=5, config=object())
STOP = replace(RUN, run=False, answers=11)
TRANSIENT = Problem("Down", "it is down.", True)
PERMANENT = Problem("Bad", "it is bad.")


def fail(life, problem, now=0.0):
    return life.started(RUN).broke().failed(problem, answers=RUN.answers, now=now)


@pytest.mark.parametrize(
    ("problem", "delays"),
    [(TRANSIENT, [0.5, 1, 2, 4, 8, 15, 15]), (PERMANENT, [5, 10, 20, 40, 80, 120, 120])],
)
def test_backoff(problem, delays):
    life = Life()
    for delay in delays:
        life = fail(life, problem)
        assert next_alarm(life, 0.0) == delay
        assert next_step(RUN, life, delay - 0.1) is Step.WAIT
        assert next_step(RUN, life, delay) is Step.START


@pytest.mark.parametrize(("worked", "delay"), [(0.1, 2), (60, 0.5)])
def test_only_steady_work_resets_the_backoff(worked, delay):
    life = fail(fail(Life(), TRANSIENT), TRANSIENT).started(RUN).working(100 - worked)
    assert life.failed(TRANSIENT, answers=10, now=100).retry_at == 100 + delay


def test_a_new_question_retries_at_once_and_only_a_new_config_forgives():
    life = fail(Life(), PERMANENT)
    for order, stage in [
        (replace(RUN, answers=12), Stage.FAILED),
        (replace(RUN, config_revision=12), Stage.PENDING),
    ]:
        assert next_step(order, life, 0.0) is Step.START
        assert verdict(order, life, 0.0).stage is stage
        assert verdict(order, life.started(order), 0.0).stage is stage


def test_a_transient_end_to_a_retry_does_not_hide_the_failure():
    said = verdict(RUN, fail(fail(Life(), PERMANENT), TRANSIENT), 0.0)
    assert (said.stage, said.reason) == (Stage.FAILED, "Bad")
    assert "it is down." in said.message


def test_an_attempt_under_another_config_is_not_running():
    life, order = Life().started(RUN).working(0.0), replace(RUN, config_revision=12)
    assert verdict(order, life, 0.0).stage is Stage.PENDING
    assert next_step(order, life, 0.0) is Step.STOP


@pytest.mark.parametrize(
    ("life", "step", "stage"),
    [
        (Life(), Step.FENCE, Stage.PAUSING),
        (Life(quiet=True).started(RUN), Step.STOP, Stage.PAUSING),
        (Life().started(RUN).returned(finished=False), Step.FENCE, Stage.PAUSING),
        (Life().started(RUN).working(0).returned(finished=False), Step.WAIT, Stage.PAUSED),
        (Life().started(RUN).returned(finished=True), Step.WAIT, Stage.PAUSED),
        (fail(Life(quiet=True), TRANSIENT), Step.FENCE, Stage.PAUSING),
        (Life(fence_tried=11), Step.WAIT, Stage.PAUSED),
        (Life(fence_tried=9), Step.FENCE, Stage.PAUSING),
        (Life(fence_tried=11, predecessor_until=2), Step.WAIT, Stage.PAUSING),
        (Life(quiet=True, predecessor_until=2), Step.WAIT, Stage.PAUSED),
    ],
)
def test_answering_stopped(life, step, stage):
    assert next_step(STOP, life, 1.0) is step
    assert verdict(STOP, life, 1.0).stage is stage
