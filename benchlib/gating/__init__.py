"""Comparing arms: pairs, the estimator, bars and the verdict."""
