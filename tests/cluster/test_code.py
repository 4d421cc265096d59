"""Code under test, with real git and real uv."""

import json
import os
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from tests.support.loopback_server import loopback_server
from tests.support.repositories import GitRepository, tiny_package
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cli.embedded.ray_nodes import _private_home
from trinity_ops.cluster.code.environments import folders_of, install, prune_environments
from trinity_ops.cluster.code.pins import pin_once
from trinity_ops.cluster.code.repositories import Repository
from trinity_ops.config.code import Code

# In a process of its own, as it changes the path of whoever calls it.
PREPARE = """
import json, sys
from pathlib import Path
from trinity_ops.base import provenance
from trinity_ops.config.run_plan import RunPlan
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.configure.code import prepare_code
prepare_code(RunPlan(name="x", code=json.loads(sys.argv[2])), RunFolder(Path(sys.argv[1])))
"""


@pytest.fixture
def envs(tmp_path):
    repository = GitRepository(tmp_path / "my envs")
    repository.commit("First", tiny_package("VALUE = 1"))
    repository.git("tag", "--annotate", "--message=One", "v1")
    repository.commit("Second <b>", tiny_package("VALUE = 2"))
    return repository


def prepare(run_dir, code, then=""):
    words = [sys.executable, "-c", PREPARE + then, run_dir, json.dumps(code)]
    return subprocess.run(words, capture_output=True, text=True)


def from_git(repository, ref="main"):
    return {"my-envs": {"git": str(repository.path), "ref": ref}}


def test_every_kind_of_ref_resolves(envs, tmp_path):
    first, second = envs.commits
    envs.git("update-ref", "refs/pull/7/head", first)
    copy = Repository(str(envs.path), tmp_path / "cache")
    for ref in (first[:7], "v1", "main~1", "HEAD^", "pull/7/head", first):
        assert copy.resolve(ref) == first
    assert copy.resolve("HEAD") == copy.resolve("main") == second
    assert [commit.subject for commit in copy.between(first, second)] == ["First", "Second <b>"]
    for ref in ("nowhere", "abcdef0", "main~9", "0" * 40):
        with pytest.raises(OpsError, match="has no branch, tag or commit"):
            copy.resolve(ref)
    with pytest.raises(OpsError, match="not an ancestor"):
        copy.between(second, first)


def test_a_repository_that_is_not_there_is_not_retried(tmp_path):
    with pytest.raises(OpsError, match="Cannot fetch") as raised:
        Repository(str(tmp_path / "nothing"), tmp_path).resolve("main")
    assert not isinstance(raised.value, Transient)


def test_a_private_repository_takes_the_nodes_own_credentials(envs, tmp_path, monkeypatch):
    class Private(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers.get("Authorization") == f"Basic {b64encode(b'user:sesame').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    envs.git("update-server-info")
    monkeypatch.setenv("HOME", str(tmp_path))
    with loopback_server(partial(Private, directory=envs.path / ".git")) as server:
        address = f"127.0.0.1:{server.server_port}"
        copy = Repository(f"http://{address}/", tmp_path / "cache")
        with pytest.raises(OpsError, match="could not read Username") as raised:
            copy.resolve("main")
        assert not isinstance(raised.value, Transient)
        (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
        (tmp_path / ".git-credentials").write_text(f"http://user:sesame@{address}\n")
        (rays_home := tmp_path / "ray").mkdir()
        monkeypatch.setenv("HOME", _private_home(rays_home)["HOME"])  # as on the Ray that `run` starts
        assert copy.resolve("main") == envs.commits[-1]


def test_a_retry_keeps_its_commit_though_the_branch_is_rewritten(envs, tmp_path):
    wanted = {"my-envs": Code(git=str(envs.path), ref="main")}
    first_try = pin_once(wanted, tmp_path / "runs/one/code.json")
    envs.git("reset", "--hard", "HEAD~1")
    rewritten = envs.commit("Rewritten")
    assert pin_once(wanted, tmp_path / "runs/one/code.json") == first_try
    assert pin_once(wanted, tmp_path / "runs/two/code.json")["my-envs"].pinned == rewritten
    envs.path.rename(tmp_path / "gone")
    assert Repository(str(envs.path), tmp_path / "runs/cache/code").resolve(envs.commits[1]) == envs.commits[1]


@pytest.mark.lengthy
def test_runs_may_build_one_environment_at_once_and_retention_removes_it(envs, tmp_path):
    def build(run):
        pins = pin_once({"my-envs": Code(git=str(envs.path), ref="main")}, tmp_path / run / "code.json")
        (folder,) = folders_of(pins, tmp_path).values()
        install("my-envs", pins["my-envs"], folder, tmp_path, tmp_path / run / "uv.log")
        return folder

    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(build, "abc"))
    assert list(folder.parent.iterdir()) == [folder]
    assert (folder / "my_envs/__init__.py").read_text() == "VALUE = 2"

    (tmp_path / "a/code.json").unlink()
    os.utime(tmp_path / "b/code.json", (0, 0))
    assert list(prune_environments(tmp_path, "code.json", dry_run=False)) == []
    (tmp_path / "c/code.json").unlink()
    assert list(prune_environments(tmp_path, "code.json", dry_run=True)) == [str(folder)] and folder.exists()
    assert list(prune_environments(tmp_path, "code.json", dry_run=False)) == [str(folder)]
    assert list(folder.parent.iterdir()) == []


@pytest.mark.lengthy
def test_the_process_and_its_children_import_the_commit(envs, tmp_path):
    then = """
import my_envs, subprocess
print(my_envs.VALUE, provenance.packages()["my-envs"].commit, flush=True)
subprocess.run([sys.executable, "-c", "import my_envs; print(my_envs.VALUE)"])
"""
    ran = prepare(tmp_path / "runs/one", from_git(envs, "v1"), then)
    assert ran.stdout.split() == ["1", envs.commits[0], "1"], ran.stderr


@pytest.mark.lengthy
def test_a_version_from_the_index_replaces_the_clusters(tmp_path):
    ran = prepare(tmp_path / "runs/one", {"six": {"ref": "1.15.0"}}, "import six; print(six.__version__)")
    assert ran.stdout.strip() == "1.15.0", ran.stderr


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (tiny_package("", ["numpy<1", "no-such-package"]), r"needs numpy<1, and the cluster has 2"),
        (tiny_package("", ["no-such-package"]), "no-such-package, which the cluster lacks"),
        (tiny_package("import os\nos.nothing"), "does not import: AttributeError: module 'os' has no attribute"),
        ({"backend.py": "raise RuntimeError('no compiler')"}, "RuntimeError: no compiler"),
    ],
)
def test_a_commit_that_cannot_work_is_refused_with_the_cause(envs, tmp_path, files, cause):
    envs.commit("Break it", files)
    last_line = prepare(tmp_path / "runs/one", from_git(envs)).stderr.splitlines()[-1]
    assert "OpsError" in last_line and cause in last_line


@pytest.mark.lengthy
def test_a_process_that_would_import_the_clusters_copy_is_stopped(tmp_path):
    assert prepare(tmp_path / "runs/one", {"six": {"ref": "1.15.0"}}).returncode == 0
    from trinity_ops.cluster.code.activation import require_active

    with pytest.raises(OpsError, match=r"imports six from .*site-packages"):
        require_active(tmp_path / "runs/one/code.json")


@pytest.mark.lengthy
def test_a_build_sees_the_tags_and_may_use_a_copy_that_another_user_owns(envs, tmp_path):
    files = tiny_package("")
    files["backend.py"] += "import subprocess\nassert subprocess.check_output(['git', 'describe']).startswith(b'v1-2')"
    envs.commit("Take the version from git", files)
    pins = pin_once({"my-envs": Code(git=str(envs.path), ref="main")}, tmp_path / "one/code.json")
    (copy,) = (tmp_path / "cache/code/git").iterdir()
    if os.geteuid() == 0:
        os.chown(copy, 12345, 12345)
    (folder,) = folders_of(pins, tmp_path).values()
    install("my-envs", pins["my-envs"], folder, tmp_path, tmp_path / "uv.log")
    assert (folder / "my_envs").is_dir()


@pytest.mark.lengthy
def test_a_limit_on_a_package_whose_version_the_run_chose_is_let_pass(envs, tmp_path):
    envs.commit("Need a new six", tiny_package("", ["six>=1.16"]))
    ran = prepare(tmp_path / "runs/one", from_git(envs) | {"six": {"ref": "1.15.0"}})
    assert ran.returncode == 0, ran.stderr
