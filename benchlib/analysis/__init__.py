"""Frames, scores, statistics and the gate."""
