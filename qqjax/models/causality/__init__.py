"""Granger causality in quantiles."""
