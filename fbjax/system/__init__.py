"""What every part needs: errors, settings, paths, and the set-up of XLA and the process."""
