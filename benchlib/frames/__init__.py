"""From runs, logs and tables to polars frames."""
