import pytest

from tests.support.studies import Lab
from trinity_ops.config.options import Options
from trinity_ops.config.study_options import BisectOptions
from trinity_ops.experiments.bisection_plan import plan_bisection


@pytest.mark.lengthy
def test_a_run_goes_by_the_names_of_other_commands_and_all_else_is_a_git_ref(tmp_path):
    lab = Lab(tmp_path, commits=1)
    run = lab.night(0).run

    def plan(good):
        study = BisectOptions(benchmark="countdown", good=good, bad="main")
        return plan_bisection(lab.site, lab.store, study, Options())

    for name in (
        run,
        run[-8:],
        run[-8:-2],
        run[:15],
        "latest",
        f"countdown/{run}",
        f"{lab.site.store}/countdown/{run}",
    ):
        assert plan(name).good_nights == [run], name
    for ref in (lab.commits[0][:8], "2", "v1.0", f"fix/{run[-8:]}", "refs/tags/latest"):
        assert (plan(ref).good.ref, plan(ref).good_nights) == (ref, [])
