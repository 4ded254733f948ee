"""Classifiers for a user's own photos and cameras. The papers' side imports nothing from here."""
