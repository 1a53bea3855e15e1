"""Devices, precision, compiled backbones, CUDA graphs and flat weights."""
