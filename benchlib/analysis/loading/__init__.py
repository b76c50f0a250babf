"""From logs and tables to frames."""
