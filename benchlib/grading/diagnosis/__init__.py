"""Why an arm with a server failed a question."""
