"""The quality mask of overflows and stuck readings, and the summary of a signal."""
