"""Networks that fill in sparse depth."""
