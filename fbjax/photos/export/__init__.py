"""Exporting a classifier, and the script that runs the export."""
