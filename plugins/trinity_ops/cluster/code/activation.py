"""Put a run's packages before the cluster's: in this process, in its children, and in every actor of its Ray job."""

import os
import sys
from importlib import invalidate_caches, metadata
from importlib.util import find_spec
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.cluster.code.environments import folders_of, install
from trinity_ops.cluster.code.pins import read_pins
from trinity_ops.cluster.ray_internals import environment_for_actors


def activate(pins_file: Path) -> dict[str, Path]:
    """Use the code that a run folder pins, and return each package's folder. Call it before importing any of them."""
    pins, run_root = read_pins(pins_file), pins_file.parents[1]
    folders = folders_of(pins, run_root)
    new = [str(folder) for folder in folders.values() if str(folder) not in sys.path]
    if not new:
        return folders
    pins_file.touch()  # so that retention leaves them
    for name, folder in folders.items():
        install(name, pins[name], folder, run_root, pins_file.with_name("logs") / f"install-{name}.log")
    sys.path[:0] = new
    invalidate_caches()
    own = os.environ.get("PYTHONPATH")
    on_each_node = os.pathsep.join([*new, "${PYTHONPATH}"] if own else new)  # Ray fills in the node's own
    os.environ.update(environment_for_actors({"PYTHONPATH": on_each_node}))
    os.environ["PYTHONPATH"] = os.pathsep.join([*new, own] if own else new)
    require_active(pins_file)
    return folders


def require_active(pins_file: Path) -> None:
    """Raise unless this process imports each pinned package from its folder. Python would fall back in silence."""
    for name, folder in folders_of(read_pins(pins_file), pins_file.parents[1]).items():
        if not folder.is_dir():
            raise OpsError(f"The node {os.uname().nodename} does not see {folder}. Put run_root on shared storage.")
        for module in modules_in(folder):
            spec = find_spec(module)
            if not (spec and spec.origin and Path(spec.origin).resolve().is_relative_to(folder.resolve())):
                found = spec.origin if spec else "nowhere"
                raise OpsError(f"A process imports {module} from {found}, and not from the run's {name} in {folder}.")


def modules_in(folder: Path) -> list[str]:
    """Return the top-level modules of the package that is installed in `folder`."""
    names = [path.stem for path in folder.glob("*.py")] + [path.parent.name for path in folder.glob("*/__init__.py")]
    return sorted(filter(str.isidentifier, names))


def distribution_in(folder: Path) -> metadata.Distribution:
    return next(iter(metadata.distributions(path=[str(folder)])))
