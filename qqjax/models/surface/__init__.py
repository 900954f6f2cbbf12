"""Quantile-on-quantile regression. `cells` holds the arrays, and the other files build on it."""
