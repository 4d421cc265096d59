"""A published run: its summary, its report, its manifest and its files."""
