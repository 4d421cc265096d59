"""The code under test, as a run records it."""

from pydantic import BaseModel, Field

SHORT_COMMIT = 10


class Commit(BaseModel):
    id: str
    subject: str

    def __str__(self) -> str:
        return f"{short_pin(self.id)} {self.subject}"


class Code(BaseModel):
    """One package of a run. `configure` fills in what its `ref` stands for."""

    git: str | None = None  # None for a package from the index
    subdirectory: str | None = None
    ref: str | None = None  # a git ref, or a version on the index. None means as installed
    is_sites_own: bool = True  # and not another version that the run chose
    pinned: str | None = None  # the commit, or the version
    history: list[Commit] = Field(default_factory=list)  # that commit and its first parents, newest first


def short_pin(pinned: str) -> str:
    return pinned[:SHORT_COMMIT] if len(pinned) >= 40 else pinned


def describe_code(pinned: dict[str, str]) -> str:
    """Return each package's name with its version or its short commit."""
    return ", ".join(f"{name} {short_pin(pin)}" for name, pin in pinned.items())
