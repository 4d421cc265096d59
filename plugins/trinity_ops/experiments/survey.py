"""What a study must learn from the cluster before its first run. Only the cluster has the git credentials."""

from pathlib import Path

from pydantic import BaseModel, Field

from trinity_ops.base import provenance
from trinity_ops.base.files import json_digest
from trinity_ops.cluster.code.pins import cache_of, pin
from trinity_ops.cluster.code.repositories import Repository
from trinity_ops.config.code import Code, Commit
from trinity_ops.config.gpu_split import ClusterShape

RUNS_UNDER_AN_AUTOSCALER = 4


class SurveyRequest(BaseModel):
    run_root: Path
    modules: list[str]  # whose source the runs use
    code: list[tuple[str, Code]]  # each package's name, with a version to resolve
    between: tuple[str, Code, Code] | None = None  # a package, with its good and its bad end


class Survey(BaseModel):
    packages: str  # a digest of all that is installed. A run on other packages cannot stand in for one on these
    pins: dict[str, str]  # by `_key`
    commits: list[Commit] = Field(default_factory=list)  # from the good end to the bad one
    gpus: list[int] = Field(default_factory=list)  # of each node
    autoscales: bool = False

    def pinned(self, name: str, code: Code) -> Code:
        return code.model_copy(update={"pinned": self.pins[_key(name, code)]})

    def room_for(self, shape: ClusterShape) -> int:
        """Return how many runs of that shape fit side by side."""
        fitting = sum(gpus // shape.gpus_each for gpus in self.gpus) // shape.nodes
        return max(fitting, RUNS_UNDER_AN_AUTOSCALER if self.autoscales else 1)


def survey_code(request: SurveyRequest) -> Survey:
    cache, pins = cache_of(request.run_root), dict[str, str]()

    def resolve(name: str, code: Code) -> str:
        if _key(name, code) not in pins:
            pins[_key(name, code)] = str(pin(name, code, cache).pinned)
        return pins[_key(name, code)]

    for name, code in request.code:
        resolve(name, code)
    commits = []
    if request.between:
        name, good, bad = request.between
        ends = resolve(name, good), resolve(name, bad)
        commits = Repository(str(bad.git), cache).between(*ends)
    return Survey(packages=provenance.packages_digest(request.modules), pins=pins, commits=commits)


def _key(name: str, code: Code) -> str:
    return json_digest([name, code.git, code.ref])[:16]
