"""Talking to outside services from Airflow."""
