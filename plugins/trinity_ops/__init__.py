"""Nightly Trinity-RFT benchmarks as Apache Airflow DAGs."""
