"""The Airflow DAG that scores any checkpoint."""

from trinity_ops.pipeline import checkpoint_dag

dag = checkpoint_dag()
