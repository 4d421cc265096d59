"""Waiting in Airflow's triggerer, so that a job holds no worker."""
