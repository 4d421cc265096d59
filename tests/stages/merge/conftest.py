import shutil
import subprocess
import sys

import pytest

from tests.support.command import ROOT


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    subprocess.run([sys.executable, "-m", "tests.support.save_checkpoints", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="session")
def architectures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    subprocess.run([sys.executable, "-m", "tests.support.architectures", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def actor(saved, tmp_path):
    return shutil.copytree(saved / "untied/global_step_1/actor", tmp_path / "actor")
