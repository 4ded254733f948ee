"""Optimisers, sharding, checkpoints, and the one loop that trains every task."""
