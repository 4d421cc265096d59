"""Render a template of any part of the package, with all text escaped."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from trinity_ops.reports import charts, scripts


@cache
def _templates() -> jinja2.Environment:
    folders = Path(__file__).parents[1].glob("*/templates")
    environment = jinja2.Environment(
        loader=jinja2.PrefixLoader({folder.parent.name: jinja2.FileSystemLoader(folder) for folder in folders}),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "scripts": scripts}
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    environment.filters |= {"as": lambda value, spec: "" if value is None else format(value, spec), "time": duration}
    return environment


def render(template: str, /, **values: Any) -> str:
    """Render `template`, which is named as `<subpackage>/<file>`."""
    return _templates().get_template(template).render(values)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
