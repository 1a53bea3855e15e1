"""One file a method, and the parts that they share."""
