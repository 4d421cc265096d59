import atexit
import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.command import PYTHON_START
from trinity_ops.base.processes.children import NO_TELEMETRY

# Set before anything imports Airflow or boto3. No test may see the user's own Airflow, site or credentials.
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "RAY_", "TRINITY_OPS"))]:
    del os.environ[name]
_airflow_home = tempfile.TemporaryDirectory(prefix="trinity-ops-tests-")
os.environ |= NO_TELEMETRY | {
    "AIRFLOW_HOME": _airflow_home.name,
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PYTHON_START)])),
}

# As in the command: the collector would walk all that torch, Airflow and Trinity import, again and again.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The public data sets, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def smol_model():
    from trinity_ops.base.models import fetch_model

    return fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def tiny_model(smol_model, tmp_path_factory):
    from tests.support.models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"), tokenizer=smol_model)


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    from tests.support.seaweed import seaweed_server

    with seaweed_server(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


# Each takes most of the memory or both cores, so no two run at once. They also take longest, so they start first.
_HUNGRY = ("cli/embedded/", "experiments/test_dags.py", "stages/serve/", "stages/train/test_real_trinity.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Say which tests share a process when several run side by side: those of one file, or of one dear server."""

    def group_of(item):
        path = item.nodeid.removeprefix("tests/").partition("::")[0]
        if path.startswith(_HUNGRY):
            return "hungry"
        return "pages" if "airflow_pages" in item.fixturenames else path

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: group_of(item) != "hungry")
