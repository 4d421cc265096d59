"""A DAG's trigger form."""

from collections.abc import Collection

from airflow.sdk import Param, conf

from trinity_ops.config.documents import Form
from trinity_ops.config.options import option_schemas


def trigger_form(model: type[Form], only: Collection[str] | None = None) -> dict[str, Param]:
    """Return the form's fields.

    Airflow checks only that the required ones are filled. The first task checks their values, with the same messages
    as the flags get.
    """
    # Without this setting a task never sees a field as filled, and Airflow would fail it for a required one.
    can_require = conf.getboolean("core", "dag_run_conf_overrides_params")
    form = {}
    for name, shared in option_schemas(model).items():
        schema = {key: value for key, value in shared.items() if key != "title"}  # the label is the option's own name
        described = {"description_md": schema.pop("description")}
        is_required = can_require and model.model_fields[name].is_required()
        if is_required:
            # Airflow marks a field whose type leaves out null. A list is typed as text, with commas between.
            schema = schema if schema["type"] == "string" else {"type": ["string", schema["type"]]}
        elif schema["type"] in ("number", "integer", "array") or "const" in schema:
            # With no type, it gets a plain text field. Airflow's number field drops the letter, and makes 1e3 13.
            schema = {}
        else:
            schema["type"] = [schema["type"], "null"]
            if "enum" in schema:
                schema |= {"enum": [None, *schema["enum"]], "values_display": {"null": "(default)"}}
        if only is None or name in only:
            form[name] = Param(**schema | described) if is_required else Param(None, **schema | described)
    return form
