"""A Trinity monitor that appends each step's metrics to a file, and passes them on to the monitor that the user chose.

Trinity loads it by dotted path, in its trainer's process and in its explorer's.
"""

import copy
import dataclasses
import logging
from pathlib import Path
from typing import Any

from trinity.utils.monitor import MONITOR, MlflowMonitor, Monitor, WandbMonitor

from trinity_ops.cluster.code.activation import require_active
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.trinity_adapter.config_file import MONITOR_ARGUMENT
from trinity_ops.trinity_adapter.metrics_log import MetricsLog
from trinity_ops.trinity_adapter.trackers import note_mlflow_run, note_wandb_run

logger = logging.getLogger(__name__)


class RecordingMonitor(Monitor):  # type: ignore[misc]
    _chosen: Any = None  # `close` is also called on a monitor whose constructor raised

    def __init__(self, project: str, group: str, name: str, role: str, config: Any) -> None:
        arguments = dict(config.monitor.monitor_args)
        ours = arguments.pop(MONITOR_ARGUMENT)
        folder = RunFolder(Path(ours["folder"]).parents[1])
        require_active(folder.code)  # from inside the actor, which is the only proof that it runs the run's code
        self._log = MetricsLog(Path(ours["folder"]))
        self._role = "trainer" if role == config.trainer.name else "explorer"  # users can rename both

        chosen_class = MONITOR.get(ours["monitor_type"])
        as_chosen = copy.copy(config)
        as_chosen.monitor = dataclasses.replace(
            config.monitor, monitor_type=ours["monitor_type"], monitor_args=arguments or chosen_class.default_args()
        )
        self._chosen = chosen_class(project=project, group=group, name=name, role=role, config=as_chosen)
        self._note_tracker_run(folder)

    def _note_tracker_run(self, folder: RunFolder) -> None:
        """Note which run the chosen monitor has started, so that `publish` can add the results to it."""
        try:
            if isinstance(self._chosen, WandbMonitor):
                note_wandb_run(folder, self._role, self._chosen.logger)
            elif isinstance(self._chosen, MlflowMonitor):
                note_mlflow_run(folder, self._role)
        except Exception as error:  # a tracker's client can raise anything, and this is not worth a training run
            logger.warning("The tracker will not get this run's scores and verdict: %r", error)

    def log(self, data: dict[str, Any], step: int, commit: bool = False) -> None:
        self._log.append(self._role, step, data)
        self._chosen.log(data, step, commit)

    def log_table(self, table_name: str, experiences_table: Any, step: int) -> None:
        self._chosen.log_table(table_name, experiences_table, step)

    def close(self) -> None:
        if self._chosen:
            self._chosen.close()
