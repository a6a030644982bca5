"""A question that needs fresh work: an annotation, answered in status under its nonce.

Each asker has an annotation of its own, so none can overwrite another's.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field, ValidationError

from dm_operator.api.model import GROUP, Model, added
from dm_operator.api.status import AnswerState, QuestionKind, Tally
from dm_operator.api.task import TargetTable
from dm_operator.problem import Problem

PREFIX = f"question.{GROUP}/"
VERSION = 1


class Question(Model):
    version: int = VERSION
    kind: QuestionKind
    tables: tuple[TargetTable, ...] = added((), max_length=1000)
    """To compare or repair only these."""
    keep_seconds: int | None = Field(default=None, ge=0, le=10**8)
    """The operator removes the annotation this long after answering. Otherwise the asker must."""

    def annotation(self) -> str:
        return json.dumps(self.wire(), separators=(",", ":"))


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What an engine has to say to a question so far."""

    state: AnswerState
    message: str = ""
    waiting_for: tuple[str, ...] = ()
    tally: Tally | None = None


def questions_in(annotations: Mapping[str, str]) -> dict[str, Question | Problem]:
    """By nonce."""
    return {
        name.removeprefix(PREFIX): _parse(text)
        for name, text in annotations.items()
        if name.startswith(PREFIX)
    }


def _parse(text: str) -> Question | Problem:
    try:
        question = Question.model_validate_json(text)
    except ValidationError:
        question = None
    if question and question.version == VERSION:
        return question
    return Problem(
        "InvalidQuestion",
        f'this release reads only {{"version": {VERSION}, "kind": "CaughtUp", "Verify", '
        '"Repair" or "Retry"}, with optional tables and keepSeconds. Ask again under a new nonce, '
        "or upgrade the operator.",
    )
