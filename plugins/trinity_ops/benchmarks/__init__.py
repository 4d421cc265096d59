"""The Python that the shipped benchmark files name: task generators, row converters and rewards."""
