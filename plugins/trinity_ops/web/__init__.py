"""The results pages inside Airflow's UI."""
