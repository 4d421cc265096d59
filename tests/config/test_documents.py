import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.capped import one_long_line, refusal
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.flags import options_from
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.config.documents import load_yaml, parse
from trinity_ops.config.site import Site


def aliases(first, each):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {each.replace('*', f'*a{n}')}\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("{k: 1}", "{<<: [*,*,*,*,*,*,*,*,*]}"), "over 10,000 values"),
        ("a: " + "[" * 900 + "]" * 900, "nested over 100 levels"),
        (None, "over 4 MB"),
    ],
    ids=["aliases", "deep", "large"],
)
def test_a_site_file_past_the_limits_is_refused_quickly(tmp_path, text, message):
    site = tmp_path / "site.yaml"
    site.write_text(text) if text else one_long_line(site)
    assert message in refusal("score", "gsm8k", site, "--site", site)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a {b: *a}", r"the alias \*a is inside"),
        (f"a: &a {'x' * 10**6}\nb: [*a, *a, *a, *a, *a]", "or 4 MB"),
        (aliases("1", "[" * 10 + "*" + "]" * 10), "nested over 100"),
        ("a." * 200 + "a: 1", "dotted keys nest"),
        ("a: \ud800", "half of a character"),
        ("a: " + "9" * 5000, "not a valid int .* line 1"),
        ("a: 0x" + "f" * 5000, "over 300 digits"),
        ("a: !!bool maybe", "not a valid bool"),
        ("a: !!map text", "expected a mapping"),
        ("a: !!set {b}", "line 1"),
        ("[a]: 1", "a key must be text"),
    ],
    ids=range(11),
)
def test_unsound_yaml_gets_one_clear_error(text, message):
    with pytest.raises(OpsError, match=message):
        load_yaml(text, "the file")


def test_dates_stay_text_and_aliases_work():
    text = "a: &a {from: 2026-13-01, to: 2026-01-01}\nb: {<<: *a, to: 1}"
    assert load_yaml(text, "") == {
        "a": {"from": "2026-13-01", "to": "2026-01-01"},
        "b": {"from": "2026-13-01", "to": 1},
    }


@pytest.mark.parametrize(
    "flags",
    [
        {"overrides": ("a=" + "[" * 5000,)},
        {"overrides": ('a="\\ud800"',)},
        {"overrides": ("a." * 5000 + "a=1",)},
        {"overrides": ("{a: &a [*a]}",)},
        {"label": "caf\udce9"},
    ],
    ids=range(5),
)
def test_unsound_flags_get_one_clear_error(flags):
    with pytest.raises(OpsError, match=r"levels deep|half of a character|is inside"):
        options_from(flags)


@given(st.lists(st.sampled_from([*"[]{},:-\n 1a", "&a ", "*a", "<<: ", "!!int ", "!!float ", "? ", "2026-13-01"])))
def test_any_text_gives_plain_data_or_a_clear_error(pieces):
    try:
        document = load_yaml("".join(pieces), "the file")
    except OpsError as error:
        assert "the file" in str(error)
    else:
        json.dumps(document)


FILLED = {"checkpoint": "run", "benchmarks": "gsm8k"}


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        (
            CheckpointOptions,
            FILLED | {"steps": "1, last"},
            "steps (item 2): Input should be a valid integer, not 'last'",
        ),
        (CheckpointOptions, FILLED | {"steps": 1.5}, "steps: Input should be 'all' or a list, not 1.5"),
        (CheckpointOptions, FILLED | {"benchmarks": ","}, "benchmarks: Input should have at least 1 item(s), not []"),
        (CheckpointOptions, {"checkpoint": ""}, "checkpoint: it is required; benchmarks: it is required"),
        (Site, {"retention": 3}, "retention: Input should be a valid dictionary, not 3"),
        (Site, {"node_selector": {1: "a"}}, "node_selector (a key): Input should be text, not 1"),
        (
            Site,
            {"benchmarks": {"gsm8k": {"options": {"lr": "fast"}}}},
            "benchmarks.gsm8k.options.lr: Input should be a valid number, not 'fast'",
        ),
    ],
    ids=range(7),
)
def test_a_wrong_value_is_named_by_the_users_keys(model, values, message):
    with pytest.raises(OpsError) as error:
        parse(model, values, "the form")
    assert str(error.value) == f"In the form: {message}"


@given(st.recursive(st.none() | st.floats() | st.integers() | st.text("1a, "), st.lists, max_leaves=4))
def test_no_message_names_a_type_of_ours(value):
    try:
        parse(CheckpointOptions, {"checkpoint": value, "benchmarks": value, "steps": value}, "the form")
    except OpsError as error:
        assert not any(word in str(error) for word in ("constrained", "literal[", "list[", "validation"))
