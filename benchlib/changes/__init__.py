"""Code changes as tasks, judged by the repository's own tests."""
