"""The Airflow DAG of each run of an experiment or a bisection."""

from trinity_ops.pipeline import trial_dag

dag = trial_dag()
