"""Spillovers between series at their quantiles, from a quantile vector autoregression."""
