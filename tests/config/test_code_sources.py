import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.repositories import GitRepository
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.code_flag import allow_choices, code_choices
from trinity_ops.config.code_sources import choice_for
from trinity_ops.config.options import Options
from trinity_ops.config.site import Site

URL, FORK = "https://example.invalid/trinity", "git@example.invalid:me/trinity"


def site():
    return Site(code={"trinity-rft": {"git": URL, "ref": "main", "forks": [FORK]}, "vllm": {}})


def chosen(**code):
    return site().code_for("countdown", Options(code=code))


def test_a_run_takes_the_sites_code_unless_it_chooses():
    own = chosen()
    assert (own["trinity-rft"].ref, own["vllm"].ref) == ("main", None)
    assert all(code.is_sites_own for code in (own | chosen(Trinity_RFT="main")).values())
    other = chosen(trinity_rft=f"{FORK}@fix/one", vllm="v0.22.1")
    assert (other["trinity-rft"].git, other["trinity-rft"].ref, other["vllm"].ref) == (FORK, "fix/one", "0.22.1")
    assert not any(code.is_sites_own for code in other.values())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"verl": "0.8.0"}, "List its source under code"),
        ({"ray": "2.60"}, "every job needs the cluster's own"),
        ({"vllm": "main"}, "is not a version"),
        ({"vllm": "1 @ https://example.invalid/x.whl"}, "is not a version"),
        ({"trinity-rft": "https://example.invalid/other@main"}, "under its forks"),
        ({"trinity-rft": "--upload-pack=x"}, "not a branch"),
    ],
)
def test_a_run_cannot_choose_another_source(code, message):
    with pytest.raises(OpsError, match=message):
        chosen(**code)


@given(st.text(max_size=30) | st.from_regex(r"\A[-a-z:/@.~^ ]{1,12}\Z"))
def test_no_choice_leads_outside_the_sites_sources(text):
    try:
        code = chosen(trinity_rft=text)["trinity-rft"]
    except OpsError:
        return
    assert code.git in (URL, FORK, None)
    assert not (code.ref or "").startswith("-") and not set(code.ref or "") & set(": \n*")


@pytest.mark.parametrize("choice", ["main", f"{FORK}@fix"])
def test_a_pinned_commit_can_be_chosen_again(choice):
    code = chosen(trinity_rft=choice)["trinity-rft"].model_copy(update={"pinned": "ab" * 20})
    again = chosen(trinity_rft=choice_for(code, site().code["trinity-rft"]))["trinity-rft"]
    assert (again.git, again.ref) == (code.git, "ab" * 20)


def test_the_command_line_may_name_a_checkout_whose_changes_are_committed(tmp_path, monkeypatch):
    checkout = GitRepository(tmp_path / "verl")
    checkout.commit("One", {"file": "one"})
    monkeypatch.chdir(tmp_path)
    choices, own = code_choices(["verl=./verl", f"trinity-rft={URL}2@a/b"]), site()
    allow_choices(own, choices.items())
    code = own.code_for("countdown", Options(code=choices))
    assert (code["verl"].git, code["verl"].ref, code["verl"].is_sites_own) == (str(checkout.path), "HEAD", False)
    assert (code["trinity-rft"].git, code["trinity-rft"].ref) == (f"{URL}2", "a/b")
    (checkout.path / "file").write_text("two")
    with pytest.raises(OpsError, match="uncommitted changes"):
        code_choices(["verl=./verl"])
    assert code_choices(["verl=./verl@HEAD"]) == {"verl": choices["verl"]}


@pytest.mark.parametrize("user", ["ghp_0123456789abcdef", "me:0123456789abcdef"])
def test_a_url_may_hold_no_credentials(user):
    with pytest.raises(OpsError) as raised:
        Site(code={"verl": {"git": f"https://{user}@example.invalid/verl"}}).code_for("countdown", Options())
    assert "0123456789" not in str(raised.value)
