"""What image tasks share: reading files, the TFDS cache, augmentation and batches."""
