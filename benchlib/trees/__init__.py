"""Source trees: fetching and pinning them, and reading their files, syntax and commits."""
