"""Runs that train nothing: find the weights that a user names, and make them ready to evaluate."""
