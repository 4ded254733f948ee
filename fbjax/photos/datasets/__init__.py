"""A user's own data: folders, label files and series."""
