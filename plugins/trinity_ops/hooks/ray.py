"""The `ray` connection type."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import httpx
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from trinity_ops.errors import OpsError
from trinity_ops.ray_jobs import RayJobs, http_client

_T = TypeVar("_T")


class RayHook(BaseHook):
    """A Ray cluster, by its dashboard's address and its token.

    :param ray_conn_id: a connection of type `ray`.
    """

    conn_type = "ray"
    conn_name_attr = "ray_conn_id"
    default_conn_name = "ray_default"
    hook_name = "Ray"

    def __init__(self, ray_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.ray_conn_id = ray_conn_id

    @asynccontextmanager
    async def jobs(self) -> AsyncIterator[RayJobs]:
        # In a thread, as the lookup and loading certificates both block. `aget_connection` fails under `dags test`.
        async with await asyncio.to_thread(self.get_conn) as http:
            yield RayJobs(http)

    def run(self, action: Callable[[RayJobs], Awaitable[_T]]) -> _T:
        """Do one thing from blocking code."""

        async def act(http: httpx.AsyncClient) -> _T:
            async with http:
                return await action(RayJobs(http))

        return asyncio.run(act(self.get_conn()))

    def get_conn(self) -> httpx.AsyncClient:
        try:
            connection = self.get_connection(self.ray_conn_id)
        except AirflowNotFoundException:
            raise OpsError(f"Airflow has no connection {self.ray_conn_id!r}. Add one of type Ray.") from None
        if not (host := connection.host):
            raise OpsError(f"The connection {self.ray_conn_id!r} has no host. Give the Ray dashboard's address.")
        return http_client(host, connection.password, connection.port)

    def test_connection(self) -> tuple[bool, str]:
        """For the Test button of Airflow's connection form."""
        try:
            self.run(lambda jobs: jobs.job("connection-test"))
        except OpsError as error:
            return False, str(error)
        return True, "Ray's jobs API answers."
