"""Running a trained classifier: its runtime, early exit, and the answers."""
