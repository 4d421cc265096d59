import os
import sys

import pytest

from trinity_ops.base.errors import OpsError
from trinity_ops.cli.embedded import ray_nodes

# The raylet registers only after its dashboard agent has started.
FIRST_AGENT_IS_LATE = """
import os, sys, time
if any(word.endswith("dashboard/agent.py") for word in sys.orig_argv) and not os.path.exists({marker!r}):
    open({marker!r}, "w").close()
    time.sleep(600)
"""


@pytest.mark.stack
@pytest.mark.slow
def test_a_real_node_that_misses_rays_time_limit_is_started_again(tmp_path, monkeypatch, caplog):
    (tmp_path / "sitecustomize.py").write_text(FIRST_AGENT_IS_LATE.format(marker=str(tmp_path / "was_late")))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with ray_nodes.ray_head(tmp_path / "ray.log", logical_gpus=0) as head:
        assert head.count_nodes() == 1
    assert "Starting it again" in caplog.text


@pytest.mark.parametrize(("error", "tries"), [("The current node timed out during startup.", 3), ("No such flag", 1)])
def test_only_a_late_start_is_tried_again_and_not_for_ever(error, tries, tmp_path, monkeypatch):
    script = f"open({str(tmp_path / 'tries')!r}, 'a').write('x'); raise Exception({error!r})"
    monkeypatch.setattr(ray_nodes, "LOOPBACK_RAY_COMMAND", [sys.executable, "-c", script])
    with pytest.raises(OpsError, match=error), ray_nodes.ray_worker(tmp_path / "ray.log", 0, ("127.0.0.1", 1), "token"):
        pass
    assert len((tmp_path / "tries").read_text()) == tries
