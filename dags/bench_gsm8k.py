"""The Airflow DAG of one benchmark, from include/configs/gsm8k.yaml."""

from trinity_ops.pipeline import benchmark_dag

dag = benchmark_dag("gsm8k")
