"""Questions in etcd: what to write so that the workers see them, and what their replies come to."""

from collections.abc import Mapping

from dm_operator.api.questions import Question, Reply
from dm_operator.api.status import AnswerState, QuestionKind
from dm_operator.mysql.names import TableName
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Put
from dm_operator.store.state import TaskState

_AT_ONCE = 40  # of each, within etcd's 128 operations


def writes(state: TaskState, questions: Mapping[str, Question]) -> list[Put | Delete]:
    """Some of what it takes for etcd to hold exactly these questions; nothing once it does."""
    uid, stored = state.uid, state.questions
    gone = [n for n in stored if n not in questions or questions[n].kind != stored[n].value.kind]
    found: list[Put | Delete] = []
    for nonce in gone[:_AT_ONCE]:
        found.append(Delete(key=keys.question(uid, nonce)))
        found.append(Delete(key=keys.reply(uid, nonce), prefix=True))
    for nonce in [nonce for nonce in questions if nonce not in stored][:_AT_ONCE]:
        tables = tuple(TableName(each.schema_, each.table) for each in questions[nonce].tables)
        record = records.Question(kind=questions[nonce].kind, tables=tables)
        found.append(Put(key=keys.question(uid, nonce), value=records.encode(record)))
    return found


def reply(state: TaskState, nonce: str, kind: QuestionKind) -> Reply:
    if state.config is None:
        return Reply(state=AnswerState.PENDING)
    if not kind.compares:
        behind = tuple(s for s in state.config.value.source_names if not state.reply(nonce, s))
        return Reply(state=AnswerState.PENDING if behind else AnswerState.DONE, waiting_for=behind)
    said = state.reply(nonce, state.verifier or "")
    if said and said.state is not AnswerState.PENDING:
        return Reply(state=said.state, message=said.message, tally=said.tally)
    tally = said.tally.model_copy(update={"rows": said.tally.rows + said.rows}) if said else None
    if idle := state.not_at_work():
        message = "the verification waits until every source is running or has finished."
        return Reply(state=AnswerState.PENDING, message=message, waiting_for=idle, tally=tally)
    queued = "" if state.next_verification() == nonce else "an earlier verification is running."
    return Reply(state=AnswerState.PENDING, message=said.message if said else queued, tally=tally)
