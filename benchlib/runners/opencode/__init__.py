"""The runner that drives OpenCode."""
