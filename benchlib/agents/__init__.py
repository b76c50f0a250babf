"""The agents: benchlib's own on the Messages API, Claude Code, Codex and OpenCode."""
