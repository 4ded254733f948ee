"""Fitting a classifier: from scratch, or over a pretrained backbone."""
