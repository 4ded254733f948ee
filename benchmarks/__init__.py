"""Measurements of speed and memory. Run them from a checkout, on a quiet machine."""
