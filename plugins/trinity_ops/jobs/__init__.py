"""Stages as Ray jobs: submitting them, their answers, and their turns on the GPUs."""
