"""On PYTHONPATH, runs at the start of every Python process that a test starts."""

import gc
import os
import sys

# The collector takes a quarter of the time that importing torch, Trinity or Airflow does, in dozens of processes.
gc.set_threshold(100_000)

if "NETWORK_AUDIT_FILE" in os.environ:
    import network_audit

    sys.addaudithook(network_audit.audit)

if "WITHOUT_MLFLOW" in os.environ:
    sys.modules["mlflow"] = None  # only the tests install it, and each of Trinity's processes would import it
