"""Convolution, batch norm and other building blocks. They know no network."""
