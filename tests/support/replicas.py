"""Evaluations of the easy puzzles on scripted replicas."""

import json
import os
import re
import threading
import time

import httpx
import numpy as np
from safetensors.numpy import save_file

from tests.support.command import trinity_ops
from tests.support.plans import countdown, held_out
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve.endpoints import Address


def always_adds(request, server):
    """Right for half of the easy puzzles."""
    first, second, _ = re.findall(r"\d+", request["messages"][-2]["content"])
    return f"{first} + {second}"


def save_weights(folder, labels):
    for value, label in enumerate(labels):
        (folder / label).mkdir()
        save_file({"w": np.full(2, value)}, folder / label / "model.safetensors")
        for name in ("config.json", "tokenizer.json"):
            (folder / label / name).write_text("{}")
    return {label: folder / label for label in labels}


def evaluate_on(servers, out, weights=None, *, concurrency=4, **options):
    plan = countdown(**{"profile": "cpu", "eval_limit": 40} | options)
    first, *more = (Address(server.base_url, server.name) for server in servers)
    suite = WorkflowSuite(plan, held_out(plan), None, out)
    return evaluate([suite], Target(first, concurrency, more_replicas=more), weights or {})["countdown"]


def evaluate_through_ray(head, servers, plan, *flags):
    """Run the command as its operator does, with an actor for each server on the head's node."""
    nodes = httpx.get(f"{head.url}/api/v0/nodes", headers={"Authorization": f"Bearer {head.token}"}).json()
    (node,) = nodes["data"]["result"]["result"]
    replicas = [Address(server.base_url, server.name, node["node_id"])._asdict() for server in servers]
    target = [f"--base-url={servers[0].base_url}", f"--model={servers[0].name}", f"--replicas={json.dumps(replicas)}"]
    env = os.environ | {"RAY_ADDRESS": "{}:{}".format(*head.address), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": head.token}
    command = ["evaluate", plan.benchmark, f"--plan={plan.model_dump_json()}", "--no-speed", *target, *flags]
    return trinity_ops(*command, env=env, timeout=600)


def with_capacity(capacity, seconds_for):
    """Return the replies of a server that works on so many requests at once, and shows the rest in its metrics."""
    slots = threading.Semaphore(capacity)

    def reply(request, server):
        server.queue.append(None)
        with slots:
            server.queue.pop()
            time.sleep(seconds_for(request))
        return always_adds(request, server)

    return reply
