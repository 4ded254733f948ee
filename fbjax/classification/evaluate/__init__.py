"""Scoring and calibrating a classifier, whatever trained it."""
