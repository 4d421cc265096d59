"""The Airflow DAG that finds the commit behind a regression."""

from trinity_ops.pipeline import bisect_dag

dag = bisect_dag()
