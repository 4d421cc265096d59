"""What we send to object stores. Requests for a real host are answered inside boto3, and never leave the process."""

import io
import json
import os
import re
import subprocess
import sys
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from tests.support.command import ROOT
from tests.support.seaweed import BUCKET
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.processes.children import LOOPBACK
from trinity_ops.cli.embedded.ray_nodes import _private_home
from trinity_ops.hooks.store import airflow_store
from trinity_ops.store.backends import open_store
from trinity_ops.store.sources import Source

pytestmark = pytest.mark.lengthy

# The right that each operation needs, where it has another name.
ACTIONS = {"ListObjectsV2": "s3:ListBucket", "HeadObject": "s3:GetObject"} | dict.fromkeys(
    ("CreateMultipartUpload", "UploadPart", "UploadPartCopy", "CompleteMultipartUpload"), "s3:PutObject"
)


@pytest.fixture(autouse=True)
def no_aws_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()


def opened(side, monkeypatch, endpoint, user="tests", secret="x", **extra):
    if side == "airflow":
        extra |= {"endpoint_url": endpoint, "region_name": "us-east-1"}
        connection = {"conn_type": "aws", "login": user, "password": secret, "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(connection))
        return airflow_store(f"s3://{BUCKET}/{side}", "store")
    for name, value in {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": user, "SECRET_ACCESS_KEY": secret}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return open_store(f"s3://{BUCKET}/{side}")


def recorded(store, *, send):
    requests = []

    def record(request, **_):
        requests.append(request)
        body = io.BytesIO(b"<Result/>" if "x-amz-copy-source" in request.headers else b"")
        return None if send else AWSResponse(request.url, 200, {}, HTTPResponse(body, preload_content=False))

    store._client.meta.events.register("before-send.s3", record)
    return requests


def has_trailer(request):
    return "X-Amz-Trailer" in request.headers or b"aws-chunked" in request.headers.get("Content-Encoding", b"")


@pytest.mark.stack
@pytest.mark.parametrize("side", ["cluster", "airflow"])
def test_over_https_bodies_go_plain_and_signed(side, seaweed, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(seaweed.certificate))
    store = opened(side, monkeypatch, seaweed.https_url, secret=seaweed.secret)
    requests, weights = recorded(store, send=True), os.urandom(20 * 2**20)
    (tmp_path / "weights").write_bytes(weights)
    operations = set()
    store._client.meta.events.register("before-call.s3", lambda model, **_: operations.add(model.name))
    store.check()
    store.upload("staged", Source(tmp_path / "weights"))
    store.move("staged", "weights")
    assert b"".join(store.stream("weights")) == weights and store.list("") == {"weights": len(weights)}
    assert any("partNumber=3" in request.url for request in requests)
    assert not any(map(has_trailer, requests))
    assert {len(request.headers["X-Amz-Content-SHA256"]) for request in requests} == {64}
    page = (ROOT / "docs/reference/store.md").read_text()
    policy, lifecycle = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.S))
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    assert {ACTIONS.get(name, f"s3:{name}") for name in operations} == allowed - {"s3:AbortMultipartUpload"}
    store._client.put_bucket_lifecycle_configuration(Bucket=BUCKET, LifecycleConfiguration=lifecycle)


@pytest.mark.stack
@pytest.mark.parametrize(("user", "action"), [("no_list", "list"), ("no_read", "read")])
def test_a_store_that_only_takes_writes_is_refused_for_good(user, action, seaweed, monkeypatch):
    with pytest.raises(OpsError, match=f"Cannot {action} s3://") as raised:
        opened("cluster", monkeypatch, seaweed.url, user, seaweed.secret).check()
    assert not isinstance(raised.value, Transient) and not seaweed.objects("cluster/.check")


@pytest.mark.parametrize("side", ["cluster", "airflow"])
@pytest.mark.parametrize(
    ("endpoint", "url"),
    [
        ("https://oss-cn-hangzhou.aliyuncs.com", "https://results.oss-cn-hangzhou.aliyuncs.com/{}/a"),
        ("https://storage.googleapis.com", "https://storage.googleapis.com/results/{}/a"),
        ("https://minio.invalid:9000", "https://minio.invalid:9000/results/{}/a"),
    ],
)
def test_each_store_is_addressed_as_it_wants(side, endpoint, url, monkeypatch):
    store = opened(side, monkeypatch, endpoint)
    requests = recorded(store, send=False)
    store.write("a", "text")
    assert [request.url for request in requests] == [url.format(side)] and not has_trailer(requests[0])


def test_google_copies_in_one_piece(monkeypatch):
    store = opened("cluster", monkeypatch, "https://storage.googleapis.com")
    requests = recorded(store, send=False)
    store.move("a", "b")
    assert [request.method for request in requests] == ["PUT", "DELETE"]


@pytest.mark.parametrize("where", ["variable", "file", "connection"])
def test_the_users_own_settings_win(where, monkeypatch, tmp_path):
    extra = {}
    if where == "variable":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    elif where == "file":
        (tmp_path / ".aws/config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
    else:
        extra = {"config_kwargs": {"request_checksum_calculation": "when_supported"}}
    store = opened("airflow" if extra else "cluster", monkeypatch, "https://minio.invalid", **extra)
    requests = recorded(store, send=False)
    store.write("a", "text")
    assert has_trailer(requests[0])


def test_a_profile_that_is_not_there_is_one_clear_error(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(OpsError, match=r"AWS settings .*\(nobody\) could not be found"):
        open_store("s3://results")


class Portal(BaseHTTPRequestHandler):
    def do_GET(self):
        keys = {"accessKeyId": self.headers["x-amz-sso_bearer_token"], "secretAccessKey": "s", "sessionToken": "t"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"roleCredentials": keys | {"expiration": 2**42}}).encode())


def test_the_embedded_cluster_finds_the_token_of_aws_sso_login(tmp_path):
    start = "https://portal.invalid/start"
    profile = f"[default]\nsso_start_url = {start}\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r\n"
    (tmp_path / ".aws/config").write_text(profile)
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    token = {"accessToken": "logged-in", "expiresAt": "2100-01-01T00:00:00Z"}
    (cache / f"{sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(token))
    (tmp_path / "ray").mkdir()
    with ThreadingHTTPServer((LOOPBACK, 0), Portal) as portal:
        threading.Thread(target=portal.handle_request, daemon=True).start()
        env = _private_home(tmp_path / "ray") | {"AWS_ENDPOINT_URL_SSO": f"http://{LOOPBACK}:{portal.server_port}"}
        ask = "import boto3; print(boto3.Session().get_credentials().access_key)"
        assert subprocess.check_output([sys.executable, "-c", ask], env=os.environ | env, text=True) == "logged-in\n"
