"""From predictions to messages and pictures."""
