"""`--code`, which on the command line may also name a checkout, a git URL or a package that the site does not list."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute
from trinity_ops.config.code_sources import INSTALLED, CodeSource, package_name
from trinity_ops.config.site import Site

# A URL, ssh's user@host:path or a path, none of which a ref can look like. Then an optional @REF.
_REPOSITORY = re.compile(r"(?P<git>\w+://[^/]*/[^@]+|\w+@[^:/]+:[^@]+|[/.~][^@]*)(@(?P<ref>.+))?")


def code_choices(values: Iterable[str]) -> dict[str, str]:
    choices: dict[str, str] = {}
    for text in values:
        name, _, choice = (part.strip() for part in text.partition("="))
        if not choice:
            raise OpsError(f"--code takes NAME=REF, NAME=VERSION or NAME=REPOSITORY@REF, not {text!r:.80}.")
        if choices.setdefault(package_name(name), absolute_choice(choice)) != absolute_choice(choice):
            raise OpsError(f"--code gives {name} twice. To compare two versions, use `trinity-ops experiment`.")
    return choices


def absolute_choice(choice: str) -> str:
    """Make a checkout's path absolute, as jobs run in another folder. Refuse one whose edits would be left out."""
    if not ((match := _REPOSITORY.fullmatch(choice)) and choice[0] in "/.~"):
        return choice
    checkout = Path(repository_in(match["git"]))
    if not match["ref"] and (checkout / ".git").exists():
        status = ["git", "-C", str(checkout), "status", "--porcelain", "--untracked-files=no"]
        if subprocess.run(status, capture_output=True).stdout:
            raise OpsError(f"{checkout} has uncommitted changes. Commit them, or leave them out with {choice}@HEAD.")
    return f"{checkout}@{match['ref'] or 'HEAD'}"


def repository_in(text: str) -> str:
    if not ((match := _REPOSITORY.fullmatch(text)) and not match["ref"]):
        raise OpsError(f"{text!r:.80} is not a git URL, or a path that starts with / or a dot.")
    return str(absolute(text).resolve()) if text[0] in "/.~" else text


def allow_choices(site: Site, choices: Iterable[tuple[str, str]]) -> None:
    """Add these packages' sources to the site. Whoever runs the command could install them anyway."""
    sources = dict(site.code)
    for name, choice in choices:
        source = sources.get(name, CodeSource(ref=INSTALLED))
        if match := _REPOSITORY.fullmatch(choice):
            source = source.model_copy(update={"forks": [*source.forks, match["git"]]})
        sources[name] = source
    site.code = sources
