"""Saved models and runs: atomic writes, locks, checksummed bundles, and every migration."""
