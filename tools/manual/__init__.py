"""The program that draws the manual's tables and figures."""
