"""The Airflow DAG that analyses rollout dumps."""

from trinity_ops.pipeline import rollouts_dag

dag = rollouts_dag()
