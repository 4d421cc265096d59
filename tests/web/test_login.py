from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi import Request

from trinity_ops.web.login import login_url

ROOT = "/team/trinity-ops"


@pytest.mark.parametrize(
    ("method", "referer", "back"),
    [
        ("GET", "", f"{ROOT}/dag-run?run_id=a%2B00"),
        ("POST", f"https://airflow.example.org{ROOT}/benchmarks/x?page=1", f"{ROOT}/benchmarks/x?page=1"),
        ("POST", "https://airflow.example.org//elsewhere.example.org/", f"{ROOT}/"),
    ],
)
def test_the_login_leads_back_under_airflows_own_prefix(method, referer, back):
    place = {"root_path": ROOT, "path": f"{ROOT}/dag-run", "query_string": b"run_id=a%2B00"}
    request = Request({"type": "http", "method": method, "headers": [(b"referer", referer.encode())], **place})
    url = urlsplit(login_url(request))
    assert (url.path, parse_qs(url.query)) == ("/team/api/v2/auth/login", {"next": [back]})
