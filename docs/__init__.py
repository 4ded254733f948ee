"""The manual, and the program that draws its tables and figures."""
