"""What plays the agent."""
