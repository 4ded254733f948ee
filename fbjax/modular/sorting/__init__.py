"""Sorting lists of digits: one task built on the general agent."""
