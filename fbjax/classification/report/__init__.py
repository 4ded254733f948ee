"""A classifier's scores as text, tables and figures."""
