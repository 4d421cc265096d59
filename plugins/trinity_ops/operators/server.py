"""Start a vLLM server, evaluate beside it, and stop it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from airflow.sdk import BaseOperator, Context

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.config.documents import parse
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import plan_evaluation
from trinity_ops.config.secret_guard import refuse_secret_arguments
from trinity_ops.config.site import load_site
from trinity_ops.hooks.ray import RayHook
from trinity_ops.operators.base import HOUR, JobRequest, RayJobOperator, flags, reporting_cause, run_id_of

_OWN_SERVER = "server_job"  # in the task's state store


class VllmServeOperator(RayJobOperator):
    """Queue for the GPUs, start vLLM, and succeed once it answers. It runs until it is stopped, or until `time_limit`.

    A run folder gets a replica on all the GPUs of its run, and any other model gets one. `node_selector` places them.

    :param model: a model's folder on the cluster, a hub name, or a run folder, whose settings are then the defaults.
    :param profile: `gpu` or `cpu`. Default: `gpu`.
    :param dtype: the precision to serve in. Default: vLLM's choice, or float32 on `cpu`.
    :param max_model_len: the longest prompt plus reply, in tokens.
    :param tp_size: the GPUs of each replica. Default: 1.
    :param port: the port to listen on. Default: a free one.
    :param vllm_arguments: more flags for `vllm serve`.
    :param start_on_base: start on a run's base model, and so before its merge has ended. Evaluate with `run_weights`.
    :param idle_limit: seconds after which it ends itself, unless an evaluation with the same `run_dir` is running.
    """

    stage = "serve"
    stays_up = True
    waits_for_gpus = True
    template_fields: Sequence[str] = (
        *RayJobOperator.template_fields,
        *("model", "profile", "dtype", "max_model_len", "tp_size", "port", "vllm_arguments"),
    )

    def __init__(
        self,
        *,
        model: str,
        profile: str | None = None,
        dtype: str | None = None,
        max_model_len: int | None = None,
        tp_size: int | None = None,
        port: int | None = None,
        vllm_arguments: Sequence[str] = (),
        start_on_base: bool = False,
        idle_limit: float | None = None,
        time_limit: float = 7 * HOUR,  # outlasts an evaluation's limit
        **kwargs: Any,
    ) -> None:
        super().__init__(time_limit=time_limit, **kwargs)
        self.model = model
        self.profile = profile
        self.dtype = dtype
        self.max_model_len = max_model_len
        self.tp_size = tp_size
        self.port = port
        self.vllm_arguments = vllm_arguments
        self.start_on_base = start_on_base
        self.idle_limit = idle_limit

    def arguments(self, context: Context) -> list[str]:
        refuse_secret_arguments(list(self.vllm_arguments), "vllm_arguments")
        settings = flags(profile=self.profile, dtype=self.dtype, max_model_len=self.max_model_len, tp_size=self.tp_size)
        return [
            *settings,
            *flags(port=self.port, lease=self._own_lease(context), node_selector=json.dumps(self.node_selector or {})),
            *flags(idle_limit=self.idle_limit),
            *(["--start-on-base"] if self.start_on_base else []),
            *(f"--vllm-argument={flag}" for flag in self.vllm_arguments),
            "--",
            self.model,
        ]

    def job(self, context: Context) -> JobRequest:
        """The job itself only waits and watches, and runs where the site's other jobs do."""
        return super().job(context)._replace(node_selector=load_site().node_selector)

    def _own_lease(self, context: Context) -> PurePosixPath | None:
        """Return the name under which a server that belongs to no run queues with the site's runs."""
        if self.run_dir or not (run_root := load_site().run_root):
            return None
        return PurePosixPath(run_root, f"server-{run_id_of(context, self.task_id)}")

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        return super().execute_complete(context, event) | {"request": self.job(context)._asdict()}


class VllmStopOperator(BaseOperator):
    """Stop a server and free its GPUs. Make it the teardown of the `VllmServeOperator`.

    :param server: that operator's output.
    :param ray_conn_id: the Ray connection.
    """

    template_fields: Sequence[str] = ("server",)
    ui_color = RayJobOperator.ui_color

    def __init__(
        self, *, server: Mapping[str, Any], ray_conn_id: str = RayHook.default_conn_name, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.server = server
        self.ray_conn_id = ray_conn_id

    def execute(self, context: Context) -> None:
        with reporting_cause(context):
            RayHook(self.ray_conn_id).run(lambda jobs: jobs.stop(self.server["job_id"]))


class EvaluateOperator(RayJobOperator):
    """Run a benchmark's held-out episodes against a server. Returns the scores.

    :param benchmark: a run folder, whose settings and tasks are used, or a benchmark's name.
    :param server: a `VllmServeOperator`'s output, or the `base_url` and `model` of any OpenAI-compatible endpoint.
    :param out: the folder on the cluster for the episodes and scores. A run folder has its own.
    :param weights: model folders by label, to swap in one by one. Default: a prepared run's, or what is served.
    :param run_weights: score the base and the trained weights of the run folder.
    :param options: with a benchmark's name: options such as `profile` and `eval_limit`.
    """

    stage = "evaluate"
    template_fields: Sequence[str] = (
        *RayJobOperator.template_fields,
        *("benchmark", "server", "out", "weights", "options"),
    )

    def __init__(
        self,
        *,
        benchmark: str,
        server: Mapping[str, Any],
        out: str | None = None,
        weights: Mapping[str, str] | None = None,
        run_weights: bool = False,
        options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.benchmark = benchmark
        self.server = server
        self.out = out
        self.weights = weights
        self.run_weights = run_weights
        self.options = options

    def arguments(self, context: Context) -> list[str]:
        options, plan = parse(Options, dict(self.options or {}), "the operator's options"), None
        if "/" not in self.benchmark:
            plan = plan_evaluation(load_site(), self.benchmark, options).model_dump_json()
        passed_on = {"profile": options.profile} if plan else options.given()  # with a run folder, the job refuses them
        return [
            *flags(base_url=self.server["base_url"], model=self.server["model"], out=self.out, plan=plan, **passed_on),
            *flags(replicas=json.dumps(self.server["replicas"]) if "replicas" in self.server else None),
            *(f"--weights={label}={folder}" for label, folder in (self.weights or {}).items()),
            *(["--run-weights"] if self.run_weights else []),
            *("--", self.benchmark),
        ]

    def execute(self, context: Context) -> None:
        """Evaluate, and first start a server if ours is gone: a retry does not run the setup task again."""
        with reporting_cause(context):
            if "job_id" not in self.server:
                self._start_and_defer(context, self.job(context))
            elif self._server_is_running():
                # When a DAG run times out, Airflow skips the teardown.
                self._evaluate(context, companion=self.server["job_id"] if self.dag.dagrun_timeout else None)
            else:
                self.log.warning("The vLLM server is no longer running. Starting another for this task")
                request = JobRequest(**self.server["request"])
                self._start_and_defer(context, request, key=_OWN_SERVER, then="server_is_back")

    def server_is_back(self, context: Context, event: dict[str, Any]) -> None:
        self.server = self._result_of(context, event, _OWN_SERVER)
        with reporting_cause(context):
            if not self._server_is_running():
                raise Transient("The vLLM server ended just after it was started again.")
            self._evaluate(context, companion=self.server["job_id"])

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        if "error" in event and "job_id" in self.server:  # "connection error" says little if the server died
            with suppress(OpsError):
                server_id = event.get("companion") or self.server["job_id"]
                if died := RayHook(self.ray_conn_id).run(lambda jobs: jobs.log(server_id), patient=False).error:
                    event = event | {"error": f"{died}. Then: {event['error']}"}
                elif not event.get("companion") and not self._server_is_running():  # its node was lost
                    event = event | {"error": f"The vLLM server is gone. Then: {event['error']}", "transient": True}
        return super().execute_complete(context, event)

    def _server_is_running(self) -> bool:
        server = RayHook(self.ray_conn_id).run(lambda jobs: jobs.job(self.server["job_id"]))
        return bool(server and not server.ended)

    def _evaluate(self, context: Context, companion: str | None) -> None:
        """Submit the job. It runs beside a lone replica, which listens on loopback, and reaches several through Ray."""
        job = self.job(context)
        if len(self.server["replicas"]) == 1:
            job = job._replace(node_selector={"ray.io/node-id": self.server["node_id"]})
        self._start_and_defer(context, job, companion=companion)
