"""The run options as flags, spelt with dashes or, as bench.py has them, with underscores."""

import json
import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_values import parse_json
from trinity_ops.cli.code_flag import allow_choices, code_choices
from trinity_ops.cli.places import absolute_if_local
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.config.documents import load_yaml, parse
from trinity_ops.config.options import ALIASES, Options, option_schemas
from trinity_ops.config.site import Site, load_site
from trinity_ops.records.run_folder import RunFolder

_Command = TypeVar("_Command", bound=Callable[..., Any])
PATH_OPTIONS = ("model_path", "critic_model_path", "taskset_path", "eval_taskset_path")
_REPEATABLE = {"overrides": "KEY=VALUE", "code": "NAME=REF"}


class _ManySpellings(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return f"{self.opts[0]} {self.metavar}", self.help or ""


def option_flags(only: Collection[str] | None = None) -> Callable[[_Command], _Command]:
    """Add a flag for each option. Values stay text, so that the same model checks them as checks a conf."""

    def decorate(command: _Command) -> _Command:
        for name, schema in reversed(option_schemas().items()):
            if only is None or name in only:
                names = [name, *(alias for alias, target in ALIASES.items() if target == name)]
                spellings = dict.fromkeys(f"--{form}" for each in names for form in (each.replace("_", "-"), each))
                kind = _REPEATABLE.get(name) or "|".join(schema.get("enum", [schema["type"].upper()]))
                command = click.option(
                    *spellings,
                    name,
                    cls=_ManySpellings,
                    metavar=kind,
                    multiple=name in _REPEATABLE,
                    help=schema["description"].replace("`", ""),
                )(command)
        return command

    return decorate


def options_from(flags: dict[str, Any]) -> Options:
    given: dict[str, Any] = flags | {"overrides": _overrides(flags.get("overrides", ())) or None}
    given["code"] = code_choices(flags.get("code", ())) or None
    for name in PATH_OPTIONS:
        if given.get(name):
            given[name] = absolute_if_local(given[name])
    return parse(Options, given, "the flags")


_CHECKPOINT_FLAGS = ("checkpoint", "steps", "base_model")


def checkpoint_flags(command: _Command) -> _Command:
    for name in reversed(_CHECKPOINT_FLAGS):
        spellings = dict.fromkeys((f"--{name.replace('_', '-')}", f"--{name}"))
        text = str(CheckpointOptions.model_fields[name].description).replace("`", "")
        command = click.option(*spellings, name, cls=_ManySpellings, metavar="TEXT", help=text)(command)
    return command


def checkpoint_options_from(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the conf of an `eval_checkpoint` run."""
    own = {name: flags[name] for name in _CHECKPOINT_FLAGS if flags[name]}
    own |= {name: absolute_if_local(value) for name, value in own.items() if name != "steps"}
    options = options_from({name: value for name, value in flags.items() if name in Options.model_fields})
    return own | {"benchmarks": ",".join(flags["benchmarks"])} | options.given()


def site_from(site_file: str | None, flags: Mapping[str, Any] | None = None) -> Site:
    """Load the site, and make the modules beside its benchmark files importable here and in all that we start."""
    site = load_site(site_file)
    allow_choices(site, code_choices((flags or {}).get("code", ())).items())
    if site.benchmarks_dir:
        sys.path.append(str(site.benchmarks_dir))
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), str(site.benchmarks_dir)])
        )
    return site


def use_code_of(run_dir: Path | None) -> None:
    """Use the code under test of a run folder from here on. Any other path has none."""
    if run_dir and (pins := RunFolder(run_dir.absolute()).code).is_file():
        from trinity_ops.cluster.code.activation import activate

        activate(pins)


def _overrides(values: tuple[str, ...]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            if not isinstance(several := load_yaml(text, "--overrides"), dict):
                raise OpsError(f"--overrides takes KEY=VALUE or a JSON object, not {text!r:.80}.")
            overrides |= several
        elif equals:
            overrides[key.strip()] = override_value(value)
        else:
            raise OpsError(f"--overrides takes KEY=VALUE or a JSON object, not {text!r}.")
    return overrides


def override_value(text: str) -> Any:
    """Read a value as JSON where it is JSON, and otherwise as text. YAML would cut a prompt at `#`."""
    try:
        return parse_json(text.lower() if text in ("True", "False") else text)
    except json.JSONDecodeError:
        return text
    except ValueError as error:
        raise OpsError(f"Cannot read the value {text!r:.40} in --overrides: {error}.") from None
