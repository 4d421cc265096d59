"""A DAG's trigger form."""

from collections.abc import Collection

from airflow.sdk import Param

from trinity_ops.config.documents import Form
from trinity_ops.config.options import option_schemas


def trigger_form(model: type[Form], only: Collection[str] | None = None) -> dict[str, Param]:
    """Return the form's fields.

    Every field may stay empty here. The first task checks them, with the same messages as the flags get.
    """
    form = {}
    for name, shared in option_schemas(model).items():
        schema = dict(shared)
        described = {"description_md": schema.pop("description")}
        if schema["type"] in ("number", "integer", "array") or "const" in schema:
            # With no type, it gets a plain text field. Airflow's number field drops the letter, and makes 1e3 13.
            schema = {}
        else:
            schema["type"] = [schema["type"], "null"]
            schema |= {"enum": [None, *schema["enum"]]} if "enum" in schema else {}
        if only is None or name in only:
            form[name] = Param(None, **schema | described)
    return form
