"""Carrying a study out: order, budget, notebooks and workers."""
