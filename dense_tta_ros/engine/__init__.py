"""Predict and learn: in lockstep for benchmarks, in threads for a robot."""
