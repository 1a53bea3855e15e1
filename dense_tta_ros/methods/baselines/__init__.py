"""The other methods of the papers' tables. docs/methods.md says how each is read."""
