"""The buttons on a task's page. Airflow asks for their addresses on the worker, whenever the task stops or defers."""

from typing import Any

from airflow.sdk import BaseOperatorLink, conf

from trinity_ops.shipped import PAGES_PREFIX


def page_url(path: str) -> str:
    return f"{conf.get('api', 'base_url', fallback='').rstrip('/')}{PAGES_PREFIX}/{path}"


def report_url(benchmark: str, run: str) -> str:
    return page_url(f"runs/{benchmark}/{run}")


class RayJobLink(BaseOperatorLink):
    name = "Ray job"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(operator.ray_job_url)


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(operator.report_url)
