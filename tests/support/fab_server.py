"""Airflow's real API server under the FAB auth manager, after making its database, DAGs and users: python -m ...

It is all one process, as each that imports Airflow costs seconds.
"""

import os
import sys

from airflow.__main__ import main as airflow
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder
from werkzeug.security import generate_password_hash

from trinity_ops.airflow_internals import create_database

READ = [("can_read", part) for part in ("Website", "DAG Runs", "DAG:bench_countdown")]
EDIT = [*READ, ("can_edit", "DAG:bench_countdown")]
TRIGGER = [("can_create", "DAG Runs"), ("can_read", "DAG:bisect"), ("can_edit", "DAG:bisect")]
# Each user has a role of the same name. `admin` may do everything.
RIGHTS = {"reader": READ, "editor": EDIT, "bisector": [*EDIT, *TRIGGER]}


def add_users(password):
    quick_hash = generate_password_hash(password, "pbkdf2:sha256:1")
    with get_application_builder() as builder:
        manager = builder.sm
        manager.bulk_sync_roles([{"role": name, "perms": rights} for name, rights in RIGHTS.items()])
        for name, role in {"admin": "Admin", **{name: name for name in RIGHTS}}.items():
            email = f"{name}@example.org"
            assert manager.add_user(name, name, "Tester", email, manager.find_role(role), hashed_password=quick_hash)


def run(*arguments):
    sys.argv = ["airflow", *arguments]
    airflow()


if __name__ == "__main__":
    create_database()
    add_users(os.environ["TESTS_PASSWORD"])
    run("dags", "reserialize")
    run("api-server", "--apps=core")
