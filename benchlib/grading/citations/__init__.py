"""The source check of an answer's citations."""
