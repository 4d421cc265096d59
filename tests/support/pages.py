"""The pages by themselves, with an auth manager that grants single DAGs."""

from types import SimpleNamespace

from fastapi.testclient import TestClient

from trinity_ops.web.app import app
from trinity_ops.web.login import logged_in_user


def pages_for(readable_dags, monkeypatch, editable_dags=()):
    """Return a client for the user `tester`. With no database there are no XComs, and no DAG can be triggered."""

    def is_authorized_dag(method, access_entity, details, user):
        part = access_entity and access_entity.name
        return details.id in {("GET", "RUN"): readable_dags, ("PUT", None): editable_dags}.get((method, part), ())

    manager = SimpleNamespace(is_authorized_dag=is_authorized_dag)
    monkeypatch.setattr("airflow.api_fastapi.app.get_auth_manager", lambda: manager)
    monkeypatch.setattr("airflow.models.dag.DagModel.get_team_name", lambda _: None)
    monkeypatch.setitem(app.dependency_overrides, logged_in_user, lambda: SimpleNamespace(get_name=lambda: "tester"))
    return TestClient(app)
