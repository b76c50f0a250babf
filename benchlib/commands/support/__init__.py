"""The logic that only one command needs."""
