"""One module for each source of labelled images. Each returns an `ImageData`."""
