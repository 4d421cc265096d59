"""The Airflow DAG of one benchmark, from include/configs/alfworld.yaml."""

from trinity_ops.pipeline import benchmark_dag

dag = benchmark_dag("alfworld")
