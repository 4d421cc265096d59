"""Have Trinity's own loader judge a config, and check the names that it would only try after taking the GPUs."""

import inspect
import io
import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.config.options import TASKSET
from trinity_ops.config.plan import Plan

_registering = threading.Lock()  # a registry fails if two threads look up one new name


def check_config(path: Path) -> Any:
    """Return Trinity's completed config."""
    from trinity.common.config import load_config

    with _quiet_trinity(), tempfile.TemporaryDirectory() as scratch:
        try:
            config = load_config(str(path))
            config.checkpoint_root_dir = scratch  # checking creates folders there
            return config.check_and_update()
        except Exception as error:  # Trinity's validators raise all kinds, bare assertions too
            raise OpsError(f"Trinity rejects the config: {' '.join(str(error).split()) or repr(error)}") from error


def workflow_and_reward(plan: Plan) -> tuple[Any, Any]:
    """Return the classes that the plan names. A workflow that scores itself has no reward class."""
    from trinity.common.rewards import REWARD_FUNCTIONS, RewardFn
    from trinity.common.workflows import WORKFLOWS
    from trinity.common.workflows import workflow as classes

    any_workflow = getattr(classes, "WorkflowBase", classes.Workflow)  # Trinity has the first after 0.6

    workflow, reward = plan.task_setting("default_workflow_type"), plan.task_setting("default_reward_fn_type")
    reward_class = _find("reward", str(reward), REWARD_FUNCTIONS, RewardFn) if reward else None
    if reward_class:
        try:
            inspect.signature(reward_class).bind_partial(**plan.section(f"{TASKSET}.reward_fn_args"))
        except TypeError as error:
            raise OpsError(f"reward_fn_args does not fit the reward {reward}: {error}") from None
    return _find("workflow", str(workflow), WORKFLOWS, any_workflow), reward_class


def _find(kind: str, name: str, registry: Any, base: type) -> Any:
    try:
        with _registering, _quiet_trinity():
            found = registry.get(name)
    except ValueError:
        raise OpsError(f"{unknown_name(kind, name, registry._default_mapping)} Name your own by dotted path.") from None
    except ImportError as error:
        raise OpsError(f"Cannot import the {kind} {name}: {error.__context__ or error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise OpsError(f"The {kind} {name} is not a subclass of Trinity's {base.__name__}.")
    return found


@contextmanager
def _quiet_trinity() -> Iterator[None]:
    """Silence Trinity, which logs its defaults and its tracebacks to standard output, where our results go."""
    logging.disable(logging.ERROR)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
