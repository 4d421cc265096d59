"""Wait until one of several DAG runs has ended. Airflow's own trigger waits for all of them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from trinity_ops.airflow_internals import count_active_runs
from trinity_ops.triggers.ray_job import seconds_for_worker_to_exit

log = logging.getLogger(__name__)

FASTEST_POLL_SECONDS, SLOWEST_POLL_SECONDS = 1, 15


class AnyDagRunEndedTrigger(BaseTrigger):
    """Fires when one of the runs is no longer queued or running.

    :param dag_id: the runs' DAG.
    :param run_ids: the runs.
    """

    def __init__(self, dag_id: str, run_ids: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dag_id = dag_id
        self.run_ids = run_ids

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {"dag_id": self.dag_id, "run_ids": self.run_ids}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        started = time.monotonic()
        await asyncio.sleep(seconds_for_worker_to_exit())
        while not await self._one_has_ended():
            await asyncio.sleep(min(SLOWEST_POLL_SECONDS, FASTEST_POLL_SECONDS + (time.monotonic() - started) / 200))
        yield TriggerEvent({})

    async def _one_has_ended(self) -> bool:
        try:
            return await sync_to_async(count_active_runs)(self.dag_id, self.run_ids) < len(self.run_ids)
        except Exception as error:  # the runs go on through an outage of Airflow's API, and so must this
            log.warning("Cannot tell whether the runs have ended: %s", error)
            return False
