"""Source training and proxy preparation."""
