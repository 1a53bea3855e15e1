"""The dense-tta command."""
