"""Feedback Networks (Zamir et al., CVPR 2017)."""
