"""The site file's `code` section, and what a run may choose from it."""

import re
from collections.abc import Mapping
from typing import TypeVar

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import Field

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.config.code import Code
from trinity_ops.config.documents import Document
from trinity_ops.config.secret_guard import refuse_secrets

# A branch, a tag, a commit or `pull/1/head`, and then any steps back such as `~3`. It can never pass for a flag.
GIT_REF = re.compile(r"(?P<name>\w[\w./+-]{0,200})(?P<steps>([~^]\d{0,5}){0,10})")
INSTALLED = "installed"  # as a version: the cluster's own copy
_MUST_BE_THE_CLUSTERS = ("ray", "trinity-ops")
_URL_WITH_USER = re.compile(r"https?://[^/]*@", re.IGNORECASE)
_T = TypeVar("_T")


class CodeSource(Document):
    git: str | None = None  # left out, the package comes from the index
    subdirectory: str | None = None
    ref: str | None = None  # left out, a repository's default branch, or the version that is installed
    forks: list[str] = Field(default_factory=list)  # other repositories that a run may choose, as URL@REF


def package_name(name: str) -> str:
    """Return the name as the index spells it."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name):
        raise OpsError(f"{name!r:.60} is not a package's name.")
    if (canonical := str(canonicalize_name(name))) in _MUST_BE_THE_CLUSTERS:
        raise OpsError(f"{canonical} cannot be code under test: every job needs the cluster's own.")
    return canonical


def by_package(given: Mapping[str, _T]) -> dict[str, _T]:
    named = {package_name(name): value for name, value in given.items()}
    if len(named) < len(given):
        raise OpsError("Under code, one package is listed twice, under two spellings.")
    return named


def choose_code(
    sources: Mapping[str, CodeSource], sites_choices: Mapping[str, str], choices: Mapping[str, str]
) -> dict[str, Code]:
    """Return each source at the version that the run chose, or else at the site's."""
    choices, sites_choices = by_package(choices), by_package(sites_choices)
    for name in choices.keys() - sources.keys():
        known = unknown_name("code", name, sources) if sources else f"The site file has no code named {name}."
        raise OpsError(f"{known} List its source under code in the site file.")
    chosen = {}
    for name, source in sources.items():
        own = _version_of(name, source, sites_choices.get(name))
        code = _version_of(name, source, choices[name]) if name in choices else own
        chosen[name] = code.model_copy(update={"is_sites_own": code == own})
    return chosen


def choice_for(code: Code, source: CodeSource) -> str:
    """Return the option's value that makes another run take this very commit or version."""
    if not code.git:
        return code.ref or INSTALLED
    return str(code.pinned) if code.git == source.git else f"{code.git}@{code.pinned}"


def _version_of(name: str, source: CodeSource, choice: str | None) -> Code:
    git, ref = source.git, choice or source.ref
    for fork in filter(None, (source.git, *source.forks)):
        if choice and (choice == fork or choice.startswith(f"{fork}@")):
            git, ref = fork, choice[len(fork) + 1 :]
    refuse_secrets({f"code.{name}": [git, ref]})
    if _URL_WITH_USER.match(git or ""):  # GitHub takes a token in the user's place
        raise OpsError(f"The URL of {name} has a part before its @. Put that in the git credentials of the Ray nodes.")
    if ref == INSTALLED or not (git or ref):
        return Code()
    if not git:
        try:
            return Code(ref=str(Version(str(ref))))
        except InvalidVersion:
            raise OpsError(
                f"{name} comes from the package index, and {ref!r:.80} is not a version. "
                f"To take a git ref, give its repository as git in the site file, or as --code {name}=REPOSITORY@REF."
            ) from None
    if ref and not GIT_REF.fullmatch(ref):
        raise OpsError(
            f"{ref!r:.80} is not a branch, a tag or a commit of {name}. "
            "Another repository must be listed under its forks in the site file."
        )
    return Code(git=git, subdirectory=source.subdirectory, ref=ref or "HEAD")
