"""What a source tree holds, and the questions that it can answer."""
