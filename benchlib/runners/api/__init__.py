"""benchlib's own agent, on the Messages API."""
