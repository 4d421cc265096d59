"""Find, check and merge a trainer's checkpoints, without torch."""
