"""Airflow's and Ray's REST APIs, as the tests use them."""

import json
from contextlib import suppress
from urllib.parse import quote

import httpx

from tests.support.command import eventually


class AirflowApi:
    def __init__(self, url, user, password):
        self.url, self.user, self.password = url, user, password
        self.http = httpx.Client(base_url=url, timeout=60)
        token = self.http.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def get(self, path):
        return self.send("GET", path)

    def send(self, method, path, **body):
        reply = self.http.request(method, f"/api/v2{path}", json=body or None)
        assert reply.is_success, reply.text
        return reply.json()


class DagRun:
    def __init__(self, airflow, dag, run):
        self.airflow, self.dag, self.run = airflow, dag, run
        self.path = f"/dags/{dag}/dagRuns/{quote(run)}"

    def get(self, path=""):
        return self.airflow.get(self.path + path)

    def states(self):
        return {task["task_id"]: task["state"] for task in self.get("/taskInstances")["task_instances"]}

    def finish(self, seconds=1800):
        """Wait for the run, and return its tasks' states."""
        eventually(lambda: self.get()["state"] in ("success", "failed"), seconds)
        return self.states() | {"run": self.get()["state"]}

    def log(self, task, attempt=1):
        return json.dumps(self.get(f"/taskInstances/{task}/logs/{attempt}")["content"])

    def xcom(self, task, key):
        return self.get(f"/taskInstances/{task}/xcomEntries/{key}")["value"]


class RayApi:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=30)

    def get(self, path):
        return self.http.get(path).json()

    def stop(self, job):
        self.http.post(f"/api/jobs/{job}/stop").raise_for_status()

    def jobs(self):
        return self.get("/api/jobs/")

    def _alive(self, kind, dead):
        return [
            each for each in self.get(f"/api/v0/{kind}?limit=1000")["data"]["result"]["result"] if each["state"] != dead
        ]

    def actors(self):
        return [actor["class_name"] for actor in self._alive("actors", "DEAD")]

    def assert_idle(self):
        """Within 30 s, nothing runs and nothing is reserved."""

        def busy():
            jobs = [job["entrypoint"] for job in self.jobs() if job["status"] in ("PENDING", "RUNNING")]
            return jobs + self.actors() + self._alive("placement_groups", "REMOVED")

        with suppress(AssertionError):
            eventually(lambda: not busy(), 30)
        assert not (left := busy()), f"still on the cluster: {left}"
