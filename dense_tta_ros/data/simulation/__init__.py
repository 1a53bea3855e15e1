"""A small ray caster, and the streets and rooms that it draws."""
