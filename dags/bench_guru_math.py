"""The Airflow DAG of one benchmark, from include/configs/guru_math.yaml."""

from trinity_ops.pipeline import benchmark_dag

dag = benchmark_dag("guru_math")
