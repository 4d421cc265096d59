"""Find out whether a run's packages can work with the cluster's, before any GPU is taken."""

import sys
from collections.abc import Collection, Iterator, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import json_digest
from trinity_ops.base.processes.children import running
from trinity_ops.cluster.code.activation import distribution_in, modules_in

_EXTRAS = {"trinity-rft": "vllm"}  # that we use
# These packages import next to nothing by themselves. A module that a commit lacks is passed over.
_ENTRY_MODULES = {
    "trinity": ("trinity.cli.launcher", "trinity.trainer.trainer", "trinity.explorer.explorer"),
    "vllm": ("vllm.engine.arg_utils",),
}
_IMPORT_EACH = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if "." not in name or error.name != name:
            raise
"""


def check_requirements(folders: Mapping[str, Path]) -> None:
    """Refuse an active package whose requirements are not met. They are never installed for it."""
    clusters_path = [place for place in sys.path if Path(place) not in folders.values()]
    for name, folder in folders.items():
        # What the cluster's own copy also lacks was overridden on purpose, as verl's limit on numpy is.
        clusters = metadata.distributions(name=name, path=clusters_path)
        overridden = {problem for each in clusters for problem in _unmet(name, each, folders)}
        if unmet := [
            problem for problem in _unmet(name, distribution_in(folder), folders) if problem not in overridden
        ]:
            raise OpsError(
                f"This {name} needs {'; '.join(unmet)}. Install that on the cluster, or list it under code too."
            )


def _unmet(name: str, distribution: metadata.Distribution, chosen: Collection[str]) -> Iterator[str]:
    for requirement in map(Requirement, distribution.requires or ()):
        if canonicalize_name(requirement.name) in chosen:  # trying that version is what the run is for
            continue
        if requirement.marker and not requirement.marker.evaluate({"extra": _EXTRAS.get(name, "")}):
            continue
        try:
            found = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            yield f"{requirement.name}{requirement.specifier}, which the cluster lacks"
            continue
        if not requirement.specifier.contains(found, prereleases=True):
            yield f"{requirement.name}{requirement.specifier}, and the cluster has {found}"


def check_imports(folders: Mapping[str, Path], log_file: Path) -> None:
    """Refuse an active package that does not import. It takes seconds, so a pass is remembered in its folder."""
    places = [Path(place) for place in sys.path]
    everything = json_digest(sorted(str(each) for place in places for each in place.glob("*.dist-info")))
    for name, folder in folders.items():
        if (passed := folder / f".imports-{everything[:16]}").exists():
            continue
        modules = [each for module in modules_in(folder) for each in (module, *_ENTRY_MODULES.get(module, ()))]
        with running(f"This {name}", [sys.executable, "-P", "-c", _IMPORT_EACH, *modules], log_file, {}) as python:
            if python.process.wait():
                raise python.failure("does not import")
        passed.touch()
