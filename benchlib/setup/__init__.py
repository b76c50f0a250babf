"""Source trees, server builds, indexes and child processes."""
