"""Human pose: MPII, heat maps, training, prediction and reports."""
