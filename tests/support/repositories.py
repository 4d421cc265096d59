"""Git repositories of code under test, made on the spot."""

import shutil
import subprocess
from importlib import metadata
from pathlib import Path

# With a backend of its own, a tiny package builds in a moment, and needs no package index.
TINY_BACKEND = """
import tomllib, zipfile
from pathlib import Path

def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    name = f"my_envs-{project['version']}"
    needs = "".join(f"Requires-Dist: {each}\\n" for each in project["dependencies"])
    about = {
        "METADATA": f"Metadata-Version: 2.1\\nName: my-envs\\nVersion: {project['version']}\\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "RECORD": "my_envs/__init__.py,,\\n",
    }
    with zipfile.ZipFile(Path(folder, f"{name}-py3-none-any.whl"), "w") as wheel:
        wheel.write("my_envs/__init__.py")
        for file, text in about.items():
            wheel.writestr(f"{name}.dist-info/{file}", text)
    return f"{name}-py3-none-any.whl"
"""


class GitRepository:
    def __init__(self, path):
        self.path, self.commits = Path(path), []
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *words):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
        return subprocess.check_output(["git", *identity, "-C", self.path, *words], text=True).strip()

    def commit(self, subject, files=None):
        for name, text in (files or {}).items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        self.commits.append(self.git("rev-parse", "HEAD"))
        return self.commits[-1]


def tiny_package(source, needs=()):
    """The files of the package `my-envs`, whose one module is `source`."""
    project = f"""
        [project]
        name = "my-envs"
        version = "1.0"
        dependencies = {list(needs)!r}
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
    """
    return {"pyproject.toml": project, "backend.py": TINY_BACKEND, "my_envs/__init__.py": source}


def trinity_repository(path, breaking):
    """Eight commits on top of the installed Trinity's source. Number `breaking` makes GRPO prefer the worse replies."""
    repository, installed = GitRepository(path), metadata.distribution("trinity-rft")
    shutil.copytree(installed.locate_file("trinity"), path / "trinity", ignore=shutil.ignore_patterns("__pycache__"))
    needs = [each for each in installed.requires if "extra ==" not in each]
    project = f"""
        [project]
        name = "trinity-rft"
        version = "{installed.version}"
        dependencies = {needs!r}
        scripts = {{trinity = "trinity.cli.launcher:main"}}
        entry-points."vllm.general_plugins".vllm_patch = "trinity.common.models.vllm_patch:vllm_patch"
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [tool.hatch.build.targets.wheel]
        packages = ["trinity"]
    """
    repository.commit("Import the release", {"pyproject.toml": project})
    grpo = "trinity/algorithm/advantage_fn/grpo_advantage.py"
    for number in range(1, 9):
        source = (path / grpo).read_text()
        if number == breaking:
            broken = source.replace("(exp.reward - group_reward_mean)", "(group_reward_mean - exp.reward)")
            assert broken != source
            repository.commit("Tidy the advantage", {grpo: broken})
        else:
            repository.commit(f"Add remark {number}", {grpo: f"{source}# Remark {number}.\n"})
    return repository
