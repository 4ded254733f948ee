"""The commands: each turns flags into settings and calls the library."""
