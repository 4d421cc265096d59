"""The Airflow DAG that says each morning how the benchmarks did."""

from trinity_ops.pipeline import digest_dag

dag = digest_dag()
