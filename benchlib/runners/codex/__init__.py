"""The runner that drives Codex."""
