"""Adding whole numbers: a second problem, which reuses the sorter's pointer operators."""
