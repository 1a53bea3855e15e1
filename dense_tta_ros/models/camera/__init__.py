"""Networks that see the camera alone: segmentation and monocular depth."""
