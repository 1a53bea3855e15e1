"""The model contract, the model families and their files."""
