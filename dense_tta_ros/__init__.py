"""Dense perception that adapts online to the stream that it sees."""

__version__ = "0.1.0"
