"""Get a run's code under test ready. This comes first, as all else in the stage must import that code."""

from collections.abc import Callable

from trinity_ops.cluster.code import checks
from trinity_ops.cluster.code.activation import activate
from trinity_ops.cluster.code.pins import pin_once
from trinity_ops.config.run_plan import RunPlan
from trinity_ops.records.run_folder import RunFolder


def prepare_code(plan: RunPlan, folder: RunFolder, when_pinned: Callable[[], None] = lambda: None) -> None:
    """Pin `plan.code` in place, install it, check it, and use it from here on."""
    plan.code = pin_once(plan.code, folder.code)
    when_pinned()
    packages = activate(folder.code)
    checks.check_requirements(packages)
    checks.check_imports(packages, folder.logs / "imports.log")
