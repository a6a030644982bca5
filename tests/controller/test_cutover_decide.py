"""A cutover's decisions, for every step and whatever may happen during it."""

import pytest

from dm_operator.api.cutover import CutoverSpec, CutoverState, CutoverStep
from dm_operator.api.cutover_record import CutoverRecord, Move
from dm_operator.controller.cutover.decide import Facts, Idle, Work, decide
from dm_operator.problem import Problem

DEADLINE = 100
UNDOABLE = ["Checking", "Freezing", "Draining", "Stopping", "Finishing"]
FINAL = {"Opening": Work.OPEN, "Reversing": Work.REVERSE, "Thawing": Work.THAW}


def spec(state):
    return CutoverSpec.parse({"task": "t", "state": state, "freeze": {"method": "ReadOnly"}})


def facts(state="Switched", **changes):
    known = {"generation": 2, "config": "new", "continuous": True}
    return Facts(spec=spec(state), **known | changes)


def at(step):
    move = Move(
        step=CutoverStep(step), back=False, spec=spec("Switched"), generation=2, deadline=DEADLINE
    )
    return CutoverRecord(state=CutoverState.PREPARED, verified="new", move=move)


UPSETS = {
    "deleted": (facts(deleting=True), 0),
    "its task is gone": (facts(task=Problem("TaskNotFound", "gone")), 0),
    "called off": (facts("Prepared"), 0),
    "late": (facts(), DEADLINE + 1),
    "failed": (facts(problem=Problem("SourceError", "no")), 0),
}


@pytest.mark.parametrize("upset", UPSETS)
def test_a_move_is_undone_until_the_other_side_opens_and_never_after(upset):
    now_known, now = UPSETS[upset]
    for step in UNDOABLE:
        decided = decide(now_known, at(step), now)
        assert decided.move.step is CutoverStep.THAWING
        assert bool(decided.failure) == (upset in ("late", "failed"))
    for step, work in FINAL.items():
        assert decide(now_known, at(step), now) == Idle(work)


def test_a_new_operator_does_not_trust_a_freeze_that_it_did_not_see():
    for step in UNDOABLE[1:]:
        decided = decide(facts(continuous=False), at(step), 0)
        assert (decided.move.step, decided.failure) == (CutoverStep.THAWING, None)


def test_no_switch_begins_under_a_config_that_was_not_verified():
    record = CutoverRecord(state=CutoverState.PREPARED, verified="old")
    assert decide(facts(prepared=True), record, 0) == Idle(Work.PREPARE)
    record = decide(facts(prepared=True, verified=True), record, 0)
    assert decide(facts(prepared=True), record, 0).move.step is CutoverStep.CHECKING


def test_a_failed_move_is_tried_again_only_after_an_edit():
    record = decide(facts(), at("Freezing"), DEADLINE + 1).but(move=None)
    assert decide(facts(), record, 0).problem.reason == "FreezeTimeout"
    assert decide(facts(generation=3), record, 0).failure is None


def test_a_new_cutover_that_asks_for_completed_first_looks_for_an_earlier_one():
    assert decide(facts("Completed"), CutoverRecord(), 0) == Idle(Work.RECALL)
    none_found = decide(facts("Completed", prepared=True), CutoverRecord(), 0)
    assert none_found.problem.reason == "InvalidState"


@pytest.mark.parametrize("wanted", ["Prepared", "RolledBack"])
def test_writes_on_the_target_are_never_left_behind(wanted):
    decided = decide(facts(wanted), CutoverRecord(state=CutoverState.SWITCHED), 0)
    assert decided.problem.reason == "InvalidState"
