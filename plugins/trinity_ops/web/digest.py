"""The digest, in the tab of the DAG run that made it."""

from fastapi import Request
from fastapi.responses import Response

from trinity_ops.airflow_internals import stored_xcom
from trinity_ops.config.names import DIGEST_DAG
from trinity_ops.records.digest import DIGEST_XCOM
from trinity_ops.web.access import Visitor
from trinity_ops.web.pages import html_page


def digest_page(request: Request, visitor: Visitor, dag_id: str, run_id: str) -> Response | None:
    """Return the page, or None for a run that has no digest to show and is not of the digest's DAG."""
    may_read = visitor.may_read_xcoms(dag_id)
    digest = stored_xcom(dag_id, run_id, DIGEST_XCOM) if may_read else None
    if digest is None and dag_id != DIGEST_DAG:
        return None
    return html_page(
        request, "digest", 200 if may_read else 403, lines=str(digest or "").splitlines(), may_read=may_read
    )
