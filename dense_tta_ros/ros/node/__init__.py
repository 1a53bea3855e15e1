"""adapt_node."""
