"""The network of the Feedback Networks paper."""
