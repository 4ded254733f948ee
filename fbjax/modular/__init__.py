"""Modular networks (Castillo-Bolado et al., AAAI-MAKE 2019)."""
