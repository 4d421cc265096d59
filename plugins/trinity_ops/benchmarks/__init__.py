"""The Python that the shipped benchmark files name: task generators, verifiers and rewards."""
