"""Resolve each ref to a commit, once for a run."""

import logging
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from pydantic import TypeAdapter

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import write_atomically
from trinity_ops.cluster.code.repositories import Repository
from trinity_ops.config.code import Code, short_pin

log = logging.getLogger(__name__)

HISTORY = 100  # commits that a run records, so that whoever reads the store needs no git to list them
_PINS = TypeAdapter(dict[str, Code])


def cache_of(run_root: Path) -> Path:
    return run_root / "cache" / "code"


def pin(name: str, code: Code, cache: Path) -> Code:
    if code.git:
        repository = Repository(code.git, cache)
        commit = repository.resolve(str(code.ref))
        return code.model_copy(update={"pinned": commit, "history": repository.history(commit, HISTORY)})
    try:
        return code.model_copy(update={"pinned": code.ref or metadata.version(name)})
    except metadata.PackageNotFoundError:
        raise OpsError(f"{name} is not installed on the cluster. Give it a version, or a git repository.") from None


def pin_once(wanted: Mapping[str, Code], file: Path) -> dict[str, Code]:
    """Resolve a run's code into `file` in its folder. What an earlier try resolved stands, though its branch moved."""
    earlier, pinned = read_pins(file), {}
    for name, code in wanted.items():
        before = earlier.get(name)
        is_resolved = before and code.git and (before.git, before.ref) == (code.git, code.ref)
        if before and is_resolved:
            pinned[name] = code.model_copy(update={"pinned": before.pinned, "history": before.history})
        else:
            pinned[name] = pin(name, code, cache_of(file.parents[1]))
        log.info("%s is at %s", name, next(iter(pinned[name].history), short_pin(str(pinned[name].pinned))))
    if pinned or earlier:
        write_atomically(file, _PINS.dump_json(pinned, indent=2).decode())
    return pinned


def read_pins(file: Path) -> dict[str, Code]:
    try:
        return _PINS.validate_json(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise OpsError(f"{file} is damaged, so the run's code is unknown: {str(error).splitlines()[0]}") from None
