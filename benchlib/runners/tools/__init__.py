"""The built-in tools: Grep, Glob and Read."""
