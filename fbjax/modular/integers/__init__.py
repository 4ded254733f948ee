"""Sorting any integers: a merge sort, one of whose operators is a whole agent that compares."""
