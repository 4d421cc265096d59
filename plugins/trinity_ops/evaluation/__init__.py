"""Play a benchmark's own Trinity workflow against an endpoint, and score the episodes."""
