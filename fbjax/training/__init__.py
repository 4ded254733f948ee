"""The one training loop, with its optimisers, sharding and checkpoints. It knows no task."""
