"""Each version of a package is installed once, alone, into a folder on shared storage."""

import logging
import os
import re
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.files import atomic_folder, json_digest, partial_path
from trinity_ops.base.processes.children import running
from trinity_ops.cluster.code.pins import cache_of, read_pins
from trinity_ops.cluster.code.repositories import NO_PROMPTS, Repository
from trinity_ops.config.code import Code, short_pin

log = logging.getLogger(__name__)

UNUSED_SECONDS = 7 * 24 * 3600  # longer than any stage waits and runs
_NETWORK_FAILED = re.compile(r"error sending request|Request failed after|No space left")


def folders_of(pins: Mapping[str, Code], run_root: Path) -> dict[str, Path]:
    """Return the folder of each package that is not the cluster's own."""
    folders = {}
    for name, code in pins.items():
        if code.ref:
            build = json_digest([code.pinned, code.subdirectory, sysconfig.get_config_var("SOABI")])[:8]
            folders[name] = cache_of(run_root) / "packages" / f"{name}-{short_pin(str(code.pinned))}-{build}"
    return folders


def install(name: str, code: Code, folder: Path, run_root: Path, log_file: Path) -> None:
    """Install a package unless it is there. Of two runs that do so at once, the first to finish wins."""
    if folder.is_dir():
        return
    log.info("Installing %s %s", name, short_pin(str(code.pinned)))
    with atomic_folder(folder) as made:
        requirement, env = f"{name}=={code.pinned}", dict(NO_PROMPTS)
        if code.git:
            repository = Repository(code.git, cache_of(run_root))
            commit = repository.resolve(str(code.pinned))
            repository.fetch_tags()
            inside = f"#subdirectory={quote(code.subdirectory)}" if code.subdirectory else ""
            requirement = f"{name} @ git+{repository.path.resolve().as_uri()}@{commit}{inside}"
            (config := made.with_name("gitconfig")).write_text(repository.trusting_config())
            env["GIT_CONFIG_GLOBAL"] = str(config)
        how = ("--no-deps", "--no-cache", "--compile-bytecode", f"--python={sys.executable}", f"--target={made}")
        command = [sys.executable, "-m", "uv", "pip", "install", *how, requirement]
        # Not in the job's own folder, where uv would follow whatever project it finds.
        with running("uv", command, log_file, env, cwd=made.parent) as uv:
            if uv.process.wait():
                said = log_file.read_text(errors="replace")
                kind = Transient if _NETWORK_FAILED.search(said) else OpsError
                raise kind(str(uv.failure(f"cannot install {name} {short_pin(str(code.pinned))}")))
        try:
            made.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def prune_environments(run_root: Path, pins_name: str, dry_run: bool) -> Iterator[str]:
    """Remove the packages that no recent run folder names. A stage that needs one again installs it again."""
    installed = sorted((cache_of(run_root) / "packages").glob("[!.]*"))  # first: a run pins before it installs
    needed: set[str] = set()
    for file in run_root.glob(f"[!.]*/{pins_name}"):
        with suppress(FileNotFoundError):
            if file.stat().st_mtime > time.time() - UNUSED_SECONDS:
                # Without the build's digest, as the run's Python may not be ours.
                needed |= {_version_in(folder) for folder in folders_of(read_pins(file), run_root).values()}
    for folder in installed:
        if _version_in(folder) not in needed:
            if not dry_run:
                shutil.rmtree(folder.rename(partial_path(folder)))  # half a package must not pass for one
            yield os.fspath(folder)


def _version_in(folder: Path) -> str:
    return folder.name.rpartition("-")[0]
