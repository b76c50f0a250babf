"""Claude Code, headless or in its terminal UI."""
