"""What decides which weights answer, whatever made them."""
