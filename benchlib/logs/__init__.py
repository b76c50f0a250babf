"""Reading agents' logs. Workers import this, so it needs neither polars nor pydantic."""
