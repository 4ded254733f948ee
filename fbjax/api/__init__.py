"""The public functions that serve both the papers' tasks and the photo product.

Those that `experiments.cifar` calls import `photos` only when they are given something of it.
"""
