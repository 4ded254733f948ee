"""The step protocol, and each family of networks and of backbones. It knows no task."""
