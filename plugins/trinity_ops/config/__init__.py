"""From a benchmark file, the site file and a run's options to a run folder that Trinity can train in."""
