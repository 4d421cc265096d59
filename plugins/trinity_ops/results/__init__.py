"""What a run publishes: its summary, verdict, report and manifest."""
