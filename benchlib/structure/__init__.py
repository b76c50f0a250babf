"""Structural questions: where a symbol is defined, what calls it, and the like."""
