"""The nodes that play recordings and score the answers."""
