"""Reading, caching, splitting, batching and augmenting images."""
