"""Scoring and calibrating a trained model on new photos."""
