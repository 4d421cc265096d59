"""docker-compose.yaml without Docker: each service's own command and settings, as a local process.

Names become loopback, ports become free ones, and volumes become folders. The Airflow side runs from a fresh install of
the wheel, which has no torch. The Ray nodes run from this environment.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.command import PYTHON_START, PYTHONPATH, ROOT
from tests.support.ports import free_ports
from trinity_ops.base.processes.children import LOOPBACK, running
from trinity_ops.cli.embedded.ray_nodes import _ON_LOOPBACK, _private_home
from trinity_ops.cluster.ray_internals import LOOPBACK_RAY_COMMAND

TOOLS = ROOT / ".tools"
UV = shutil.which("uv") or str(TOOLS / "uv/bin/uv")
AIRFLOW = ("api-server", "scheduler", "triggerer", "dag-processor")


def compose_config(env_file, *files):
    command = [TOOLS / "deployment/bin/docker-compose", "--env-file", env_file, *(f"--file={file}" for file in files)]
    return json.loads(subprocess.check_output([*command, "config", "--format=json"], cwd=ROOT))["services"]


def install_airflow_side(folder):
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    wheel, pins = next(folder.glob("*.whl")), ROOT / "constraints/pinned.txt"
    install = [UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "venv", "--constraint", pins]
    subprocess.run([*install, f"{wheel}[postgres]"], check=True)
    return folder / "venv/bin"


class Deployment:
    def __init__(self, folder, stack):
        self.folder, self._stack, self._running, self._starts = folder, stack, {}, 0
        self.airflow_bin = install_airflow_side(folder / "install")
        (folder / ".env").write_bytes(subprocess.check_output([sys.executable, ROOT / "deploy/make_env.py"]))
        self.secrets = dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())
        self.ports = dict(zip((5432, 8333, 6379, 8265, 8080, 52365), free_ports(6), strict=True))
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        shutil.copytree(ROOT / "dags", folder / "opt/airflow/dags")
        (folder / "data").mkdir()
        (folder / "deploy/site.yaml").write_text(self._local((folder / "deploy/site.yaml").read_text()))
        config = json.dumps(compose_config(folder / ".env", "docker-compose.yaml")).replace("$$", "$")
        self.services = json.loads(self._local(config))
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="d-", dir="/tmp")))
        self.scratch.chmod(0o755)

    def _local(self, text):
        text = re.sub(r"\b(postgres|seaweedfs|ray-head|api-server)(?=:\d{4})|0\.0\.0\.0", LOOPBACK, text)
        text = re.sub(r"(?<=[:= ])(5432|8333|6379|8265|8080|52365)\b", lambda port: str(self.ports[int(port[0])]), text)
        return re.sub(r"(?<=[\"= ])/(shared|deploy|data|opt/airflow)\b", lambda path: f"{self.folder}{path[0]}", text)

    def environment(self, name):
        env = {key: value for key, value in self.services[name]["environment"].items() if key != "HF_HOME"}
        env |= {"NETWORK_AUDIT_FILE": str(self.folder / "outside_calls.txt"), "WITHOUT_MLFLOW": "1"}
        if name.startswith("ray"):
            (home := self.scratch / name).mkdir(exist_ok=True)
            tools = f"{ROOT}/tests/support/light_job:{Path(sys.executable).parent}:{os.defpath}"
            own = {"RAY_TMPDIR": str(self.scratch), "PATH": tools, "PYTHONPATH": PYTHONPATH}
            return env | _private_home(home) | _ON_LOOPBACK | own | {"DASHBOARD_METRIC_PORT": str(free_ports(1)[0])}
        path = f"{self.airflow_bin}:{TOOLS}/deployment/bin:{TOOLS}/seaweedfs/bin:{os.environ['PATH']}"
        return env | {"PATH": path, "PYTHONPATH": str(PYTHON_START), "AIRFLOW_HOME": str(self.folder / "opt/airflow")}

    def _command(self, name):
        """With what the image's entry point would add, and free ports for what a container would have to itself."""
        command = self.services[name].get("command")
        if name == "postgres":
            return self._postgres()
        if name == "seaweedfs":
            flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
            ports = zip([*flags, "s3.port.grpc"], self.ports.setdefault(name, free_ports(7)), strict=True)
            return ["weed", *command, "-master.volumeSizeLimitMB=1024", *(f"-{flag}={port}" for flag, port in ports)]
        if name.startswith("ray"):
            agent, client = free_ports(2)
            own = ["--min-worker-port=0", "--max-worker-port=0"]
            if name == "ray-head":
                return [
                    *command,
                    *own,
                    "--no-monitor",
                    f"--dashboard-agent-listen-port={agent}",
                    f"--node-ip-address={LOOPBACK}",
                    f"--ray-client-server-port={client}",
                ]
            return [*LOOPBACK_RAY_COMMAND, *command[1:], *own]
        return command

    def _postgres(self):
        data, settings = self.scratch / "postgres", self.services["postgres"]["environment"]
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
        data.mkdir()
        (self.scratch / "password").write_text(settings["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(data, "nobody")
        login = [f"--username={settings['POSTGRES_USER']}", f"--pwfile={self.scratch}/password", "--auth=scram-sha-256"]
        self.run("postgres", [*user, "initdb", "--no-sync", "--encoding=UTF8", *login, data], check=True)
        create = f"CREATE DATABASE {settings['POSTGRES_USER']}"
        self.run("postgres", [*user, "postgres", "--single", "-D", data, "postgres"], input=create, check=True)
        return [*user, "postgres", "-D", str(data), "-h", LOOPBACK, "-p", str(self.ports[5432]), "-k", ""]

    def run(self, name, command, env=None, **more):
        """As `docker compose exec` would."""
        variables = os.environ | self.environment(name) | (env or {})
        return subprocess.run(command, env=variables, cwd=self.scratch, capture_output=True, text=True, **more)

    def start(self, *names):
        for name in names:
            self._starts += 1
            log, own = self.folder / f"logs/{name}-{self._starts}.log", self._stack.enter_context(ExitStack())
            child = own.enter_context(running(name, self._command(name), log, self.environment(name), self.scratch))
            self._running[name] = child, own
        for name in names:
            check = self.services[name]["healthcheck"]["test"][1:]
            self._running[name][0].wait_until(lambda name=name, check=check: not self.run(name, check).returncode, 240)

    def processes(self, name):
        return psutil.Process(self._running[name][0].process.pid).children(recursive=True)

    def stop(self, *names):
        for name in names:
            self._running.pop(name)[1].close()


@contextmanager
def deployed(folder, prepare=lambda deployment: None):
    with ExitStack() as stack:
        deployment = Deployment(folder, stack)
        prepare(deployment)
        deployment.start("postgres", "seaweedfs", "ray-head")
        init = deployment.run("airflow-init", deployment.services["airflow-init"]["command"])
        assert init.returncode == 0, init.stdout + init.stderr
        deployment.start("ray-worker")  # alone, as Ray gives a node only 30 s to start
        deployment.start(*AIRFLOW)
        yield deployment
