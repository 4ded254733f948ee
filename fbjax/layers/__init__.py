"""Building blocks that both model families share."""
