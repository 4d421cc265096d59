"""The Airflow DAG that compares settings or commits."""

from trinity_ops.pipeline import experiment_dag

dag = experiment_dag()
