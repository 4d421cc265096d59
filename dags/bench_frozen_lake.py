"""The Airflow DAG of one benchmark, from include/configs/frozen_lake.yaml."""

from trinity_ops.pipeline import benchmark_dag

dag = benchmark_dag("frozen_lake")
