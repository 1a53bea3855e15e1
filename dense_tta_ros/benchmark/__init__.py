"""Metrics, the lockstep runner and its report."""
