"""Errors, files, processes, the environment and the cache."""
