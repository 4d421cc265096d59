"""What `run` and `up` share: a site on this machine, a Ray cluster that fits, and an Airflow that touches no other."""

import json
import os
import secrets
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from trinity_ops import shipped
from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute, write_atomically
from trinity_ops.base.processes.children import LOOPBACK
from trinity_ops.cluster.ray_internals import count_local_gpus
from trinity_ops.config.documents import dump_yaml
from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site, SiteBenchmark


def local_site(site: Site, home: Path, store: str | None, *, scheduled: bool, options: Options | None = None) -> Site:
    """Return the user's site file, with this machine in place of their cluster. `options` beat the file's."""
    options, benchmarks = options or Options(), {}
    for name in site.benchmark_names():
        own = site.benchmarks.get(name, SiteBenchmark())
        changes = {"options": options.over(own.options)}
        benchmarks[name] = own.model_copy(update=changes if scheduled else changes | {"schedule": None})
    return Site(
        **options.over(site.defaults_under(options.profile)).given(),  # for benchmark files that are added later
        benchmarks_dir=site.benchmarks_dir,
        run_root=str(absolute(site.run_root or home / "runs")),
        store=store or site.store or str(home / "store"),
        benchmarks=benchmarks,
        code=site.code,
        reruns=site.reruns if scheduled else 0,
        retention=site.retention,
        retries=site.retries,
        retry_delay_seconds=site.retry_delay_seconds,
        digest=site.digest if scheduled else site.digest.model_copy(update={"schedule": None}),
    )


class Needs(NamedTuple):
    """What a run asks of the cluster."""

    profile: str
    nodes: int
    gpus_each: int

    @classmethod
    def of(cls, plan: Plan) -> "Needs":
        return cls(plan.profile, *plan.cluster)


def prepare_embedded_ray(runs: Sequence[Needs], nodes: int) -> int | None:
    """Refuse what `nodes` machines like this one cannot run. Returns each one's logical GPUs, or None for real ones."""
    if not find_spec("trinity"):
        raise OpsError("This needs the `cluster` extra, which `make install` installs. `run` can also take --ray-url.")
    # With no keys, boto3 would ask a cloud metadata address. On EC2, set this to false to use the instance's role.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    os.environ["no_proxy"] = ",".join(filter(None, [LOOPBACK, os.environ.get("no_proxy", os.environ.get("NO_PROXY"))]))
    if any(run.nodes > nodes for run in runs):
        raise OpsError(f"The cluster here has {nodes} node(s), so node_num cannot be more. See --ray-url and --dlc.")
    if all(run.profile == "cpu" for run in runs):
        return max(run.gpus_each for run in runs)
    if not count_local_gpus():
        raise OpsError("This machine has no GPU. Pass --profile cpu for a small run that needs none.")
    return None


def airflow_environment(airflow_home: Path, site: Site, ray_url: str, token: str | None) -> dict[str, str | None]:
    """Return the embedded Airflow's variables. The user's own are unset, as they could name a production database."""
    site_file = airflow_home / "site.yaml"
    write_atomically(site_file, dump_yaml(site.model_dump(mode="json", exclude_unset=True)))
    connection = {"conn_type": "ray", "host": ray_url, "password": token}
    bundles = [
        {"name": "dags-folder", "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle", "kwargs": {}},
        {"name": "benchmarks", "classpath": "trinity_ops.bundle.BenchmarksBundle", "kwargs": {"refresh_interval": 10}},
    ]
    return dict.fromkeys(name for name in os.environ if name.startswith("AIRFLOW")) | {
        shipped.SITE_VARIABLE: str(site_file),
        "AIRFLOW_HOME": str(airflow_home),
        "AIRFLOW_CONN_RAY_DEFAULT": json.dumps(connection),
        "AIRFLOW_CONN_AWS_DEFAULT": json.dumps({"conn_type": "aws"}),  # boto3's usual variables and files
        "AIRFLOW__CORE__DAGS_FOLDER": str(shipped.DAGS),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(bundles),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(airflow_home / "bundles"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",  # a short job's trigger waits this out
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
    }
