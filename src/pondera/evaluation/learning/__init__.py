"""Fit coefficients and metrics to cases."""
