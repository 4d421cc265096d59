"""A cluster that the user named with `--ray-url`. It outlives the command, which must leave no job on it."""

import asyncio
import logging
from collections.abc import Collection
from datetime import datetime

from trinity_ops.base.errors import OpsError
from trinity_ops.cluster.jobs import RayJobs, http_client

log = logging.getLogger(__name__)


def check_reachable(ray_url: str, token: str | None) -> None:
    """Fail at once, where a task would wait ten minutes."""

    async def check() -> None:
        async with http_client(ray_url, token) as http:
            await RayJobs(http).check()

    asyncio.run(check())


def stop_jobs(ray_url: str, token: str | None, starts: Collection[datetime]) -> None:
    """Stop the jobs of some DAG runs, which are told from all others by their starts, to the microsecond."""

    async def stop_all() -> None:
        async with http_client(ray_url, token) as http:
            await RayJobs(http).stop_all_with([{"run_after": each.isoformat()} for each in starts])

    try:
        asyncio.run(stop_all())
    except OpsError as error:
        log.warning("Could not make sure that the run's Ray jobs have ended: %s", error)
