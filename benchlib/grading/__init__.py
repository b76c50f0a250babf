"""The graders, and why an answer failed."""
