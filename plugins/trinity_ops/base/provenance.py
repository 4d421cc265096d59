"""The software and the processor of a run, for telling later what changed between two nights."""

import hashlib
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

MAIN_PACKAGES = ("trinity-ops", "trinity-rft", "verl", "vllm", "torch", "transformers", "ray")
SOURCE_PREFIX = "source of "


class Package(BaseModel):
    version: str
    commit: str | None = None
    digest: str | None = None  # of its files, where the version and the commit do not tell them

    def __str__(self) -> str:
        details = [self.commit[:10]] if self.commit else []
        if self.commit and self.commit.endswith("-dirty"):
            details.append("with changes")
        if self.digest:
            details.append(f"digest {self.digest}")
        if not details:
            return self.version
        return f"{self.version} ({', '.join(details)})" if self.version else ", ".join(details)


def packages(modules: Iterable[str] = ()) -> dict[str, Package]:
    """Return every installed package, and the source of each of these top-level `modules` that exists."""
    found: dict[str, Package] = {}
    for distribution in metadata.distributions():  # in the order of sys.path, so the first of a name is the one in use
        fields = distribution.metadata
        name = re.sub(r"[-_.]+", "-", str(fields["Name"])).lower()
        if name not in found:
            found[name] = _installed(distribution, str(fields["Version"]))
    for module in modules:
        if source := _source_of(module):
            found[SOURCE_PREFIX + module] = source
    return dict(sorted(found.items()))


def packages_digest(modules: Iterable[str]) -> str:
    """Return a digest that differs whenever `packages` does."""
    return _digest(f"{name} {package}".encode() for name, package in packages(modules).items())


def processor() -> dict[str, Any]:
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {"cpu": named[1] if named else platform.machine(), "cores": len(os.sched_getaffinity(0))}


def this_machine() -> dict[str, Any]:
    """Describe the processor and the kinds of GPU here."""
    return processor() | {"gpus": sorted(set(query_gpus("name")))}


def query_gpus(field: str) -> list[str]:
    """Return one of nvidia-smi's fields for each GPU here, without its unit. With no driver, there are none."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines() if which(command[0]) else []


def _installed(distribution: metadata.Distribution, version: str) -> Package:
    """A release from an index is told by its version. Any other install can change and keep its version."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not origin:
        return Package(version=version)
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return Package(version=version, commit=commit)
    if not origin.get("dir_info", {}).get("editable"):
        own_files = (file for file in distribution.files or () if file.hash and file.suffix in (".py", ".so"))
        return Package(
            version=version,
            digest=_digest(f"{file} {file.hash and file.hash.value}".encode() for file in sorted(own_files)),
        )
    checkout = Path(unquote(urlsplit(origin["url"]).path))
    commit = _commit_of(checkout)
    is_clean = commit and not commit.endswith("-dirty")
    return Package(version=version, commit=commit, digest=None if is_clean else _digest_of_code(checkout))


def _source_of(module: str) -> Package | None:
    """Digest a module's own files, which may have been edited in place, or never have been installed."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    if spec and spec.submodule_search_locations:
        folder = Path(next(iter(spec.submodule_search_locations)))
    elif spec and spec.has_location and spec.origin:
        folder = Path(spec.origin).parent  # a lone module imports those beside it
        if folder.name in ("site-packages", "dist-packages") or folder == Path(os.__file__).parent:
            return Package(version="", digest=_digest([Path(spec.origin).read_bytes()]))
    else:
        return None
    return Package(version="", digest=_digest_of_code(folder))


def _commit_of(checkout: Path) -> str | None:
    if not which("git"):
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--exclude=*", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def _digest_of_code(root: Path) -> str:
    files = []
    for folder, subfolders, names in os.walk(root):
        # Only a folder with such a name can be imported from, which leaves out checkouts' tools and run folders.
        subfolders[:] = [name for name in subfolders if name.isidentifier() and not _is_environment(Path(folder, name))]
        files += [Path(folder, name) for name in names if name.endswith(".py") and Path(folder, name).is_file()]
    return _digest(bytes(file.relative_to(root)) + b"\0" + file.read_bytes() for file in sorted(files))


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists()


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()[:12]
