"""Recordings in a row, each in conditions of its own."""
