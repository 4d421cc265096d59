"""A real S3 server, on loopback."""

import json
import secrets
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.certificates import self_signed
from tests.support.ports import free_ports
from trinity_ops.base.processes.children import LOOPBACK, running

BUCKET = "results"


@dataclass
class Seaweed:
    url: str
    secret: str
    user: str = "tests"
    bucket: str = BUCKET
    https_url: str | None = None
    certificate: Path | None = None

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=self.user,
            aws_secret_access_key=self.secret,
            config=Config(retries={"max_attempts": 0}),
        )

    def objects(self, prefix):
        listed = self.client().list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])
        return {entry["Key"].removeprefix(prefix): entry for entry in listed}

    def read(self, key):
        return self.client().get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def is_writable(self):
        try:
            if not self.client().list_buckets()["Buckets"]:
                self.client().create_bucket(Bucket=BUCKET)
            self.client().put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
        except (BotoCoreError, ClientError):
            return False
        return True


@contextmanager
def seaweed_server(folder):
    """Besides `tests`, the users `no_list` and `no_read` have the same secret, and lack that right."""
    weed = shutil.which("weed") or str(Path(__file__).parents[2] / ".tools/seaweedfs/bin/weed")
    flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip([*flags, "s3.port.https"], free_ports(len(flags) + 1), strict=True))
    certificate, key = self_signed(folder)
    plain, secure = f"http://{LOOPBACK}:{ports['s3.port']}", f"https://{LOOPBACK}:{ports['s3.port.https']}"
    server = Seaweed(plain, secrets.token_hex(20), https_url=secure, certificate=certificate)
    rights = {"tests": ["Admin", "Read", "Write", "List"], "no_list": ["Read", "Write"], "no_read": ["Write", "List"]}
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": server.secret}], "actions": actions}
        for name, actions in rights.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    command = [
        *(weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-volume.max=30", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
        *(f"-s3.key.file={key}", f"-s3.cert.file={server.certificate}"),
    ]
    with running("SeaweedFS", command, folder / "weed.log", {}) as child:
        child.wait_until(server.is_writable, 120)
        yield server
