"""The run options as flags, spelt with dashes or, as bench.py has them, with underscores."""

import json
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click

from trinity_ops.config.documents import load_yaml, parse
from trinity_ops.config.options import ALIASES, Options, option_schemas
from trinity_ops.config.site import SITE_VARIABLE, Site, load_site
from trinity_ops.errors import OpsError

_Command = TypeVar("_Command", bound=Callable[..., Any])

site_flag = click.option("--site", "site_file", metavar="FILE", help=f"The site file. Default: ${SITE_VARIABLE}.")
store_flag = click.option("--store", metavar="URL", help="A folder or s3://bucket/prefix to publish to.")


class _ManySpellings(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return f"{self.opts[0]} {self.metavar}", self.help or ""


def option_flags(only: Collection[str] | None = None) -> Callable[[_Command], _Command]:
    """The values stay text here, so that flags are checked by the same model, with the same messages, as conf."""

    def decorate(command: _Command) -> _Command:
        for name, schema in reversed(option_schemas().items()):
            if only is None or name in only:
                names = [name, *(alias for alias, target in ALIASES.items() if target == name)]
                spellings = dict.fromkeys(f"--{form}" for each in names for form in (each.replace("_", "-"), each))
                kind = "KEY=VALUE" if name == "overrides" else "|".join(schema.get("enum", [schema["type"].upper()]))
                command = click.option(
                    *spellings,
                    name,
                    cls=_ManySpellings,
                    metavar=kind,
                    multiple=name == "overrides",
                    help=schema["description"].replace("`", ""),
                )(command)
        return command

    return decorate


def options_from(flags: dict[str, Any]) -> Options:
    given: dict[str, Any] = flags | {"overrides": _overrides(flags.get("overrides", ())) or None}
    for name in ("model_path", "critic_model_path", "taskset_path", "eval_taskset_path"):
        if given.get(name):
            given[name] = absolute_if_local(given[name])
    return parse(Options, given, "the flags")


def site_from(site_file: str | None) -> Site:
    """Modules beside the site's benchmark files become importable, here and in all that we start."""
    site = load_site(site_file)
    if site.benchmarks_dir:
        sys.path.append(str(site.benchmarks_dir))
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), str(site.benchmarks_dir)])
        )
    return site


def absolute_if_local(name: str) -> str:
    """Jobs run in another folder. What does not exist here may be a hub name, and is left alone."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() else name


def absolute_store(store: str | None) -> str | None:
    return store if store is None or "://" in store else str(Path(store).expanduser().absolute())


def _overrides(values: tuple[str, ...]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            overrides |= load_yaml(text, "--overrides")
        elif equals:
            overrides[key.strip()] = _override_value(value)
        else:
            raise OpsError(f"--overrides takes KEY=VALUE or a JSON object, not {text!r}.")
    return overrides


def _override_value(text: str) -> Any:
    """Numbers, switches, lists and objects as JSON has them. All else is text: YAML would cut a prompt at `#`."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
