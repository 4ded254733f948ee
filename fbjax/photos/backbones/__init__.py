"""Feedback over a pretrained backbone: the same weights see a photo small, then larger."""
