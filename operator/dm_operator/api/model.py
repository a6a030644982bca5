"""What every model shares: frozen, camelCase on the wire, and errors that name the field."""

import re
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from dm_operator.problem import Problem

GROUP = "dm-operator.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
TASKS = "dmtasks"
SOURCES = "dmsources"
QUERIES = "dmqueries"
CUTOVERS = "dmcutovers"

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
ObjectName = Annotated[str, Field(max_length=253, pattern=rf"^{_LABEL}(\.{_LABEL})*$")]

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


def is_namespace(name: str) -> bool:
    return len(name) <= 63 and bool(re.fullmatch(_LABEL, name))


class Model(BaseModel):
    """An attribute's docstring is its description in `kubectl explain` and the reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    @classmethod
    def parse(cls, data: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'spec'}: {fault['msg']}"
                for fault in error.errors()[:5]
            )
            raise Problem("InvalidSpec", f"{faults}. Correct the manifest.") from None

    def wire(self) -> dict[str, Any]:
        """As JSON holds it."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def read_stored(model: type[M], text: str | bytes) -> M:
    """Reads JSON that dm-operator wrote. Unlike a manifest, it may have unknown fields anywhere.

    They are a later release's, which raises the form's version if they must not be ignored.
    """
    return model.model_validate_json(text, extra="ignore")


def added(default: T, **constraints: Any) -> T:
    """A field that stored forms leave out at its default, so that older digests still match."""
    return cast(T, Field(default=default, exclude_if=lambda value: value == default, **constraints))


def rules(*checks: tuple[str, str]) -> dict[str, Any]:
    """CEL rules, each with its message, for the API server to enforce."""
    return {"x-kubernetes-validations": [{"rule": r, "message": m} for r, m in checks]}


def keyed_by(key: str) -> dict[str, Any]:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
