"""Training a classifier over a pretrained backbone."""
