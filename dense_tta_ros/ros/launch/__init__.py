"""Which nodes to start, and starting them."""
