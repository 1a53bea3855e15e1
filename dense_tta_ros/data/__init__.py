"""Data set readers, bags, simulated weather and simulated scenes."""
