"""The step protocol, and each family of networks with its own settings. It knows no task."""
