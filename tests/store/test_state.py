import pytest

from dm_operator.api.memo import Hurry
from dm_operator.api.status import AnswerState, QuestionKind
from dm_operator.mysql.names import TableName
from dm_operator.store.records import Question, Reply
from dm_operator.store.state import Stored, TaskState

PENDING = {"config_revision": 0, "state": AnswerState.PENDING}


@pytest.mark.parametrize(
    ("kind", "reply", "hurries"),
    [
        (QuestionKind.CAUGHT_UP, None, False),
        (QuestionKind.VERIFY, None, True),
        (QuestionKind.REPAIR, Reply(**PENDING, message="waiting for one to catch up"), True),
        (QuestionKind.VERIFY, Reply(**PENDING, rows=1), False),
        (QuestionKind.VERIFY, Reply(**PENDING, after=TableName("shop", "orders")), False),
        (QuestionKind.VERIFY, Reply(config_revision=0, state=AnswerState.FAILED), False),
    ],
)
def test_checkpoints_hurry_until_a_verification_is_under_way(kind, reply, hurries):
    state = TaskState(
        uid="u",
        questions={"n": Stored(value=Question(kind=kind), revision=1)},
        replies={("n", ""): Stored(value=reply, revision=2)} if reply else {},
    )
    assert isinstance(state.throttle, Hurry) == hurries
