"""The `airflow.plugins` entry point, which lists trinity-ops under Admin > Plugins."""

from airflow.plugins_manager import AirflowPlugin


class TrinityOpsPlugin(AirflowPlugin):
    name = "trinity_ops"
