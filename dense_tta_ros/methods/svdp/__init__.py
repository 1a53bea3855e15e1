"""SVDP: Sparse Visual Domain Prompts, for segmentation and monocular depth."""
