"""What an import has to tell. It goes on after a refusal, so that one run names them all."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Notes:
    origin: str = ""
    warnings: dict[str, None] = field(default_factory=dict)  # ordered sets
    refusals: dict[str, None] = field(default_factory=dict)

    def about(self, origin: str) -> "Notes":
        return replace(self, origin=origin)

    def warn(self, where: str, message: str) -> None:
        self.warnings[f"{self.origin}: {where}: {message}"] = None

    def refuse(self, where: str, message: str) -> None:
        self.refusals[f"{self.origin}: {where}: {message}"] = None
