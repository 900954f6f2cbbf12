"""The fits of a batch of columns, written once against `backend.Backend`. No JAX is imported.

Axes have one name throughout: C columns (quantiles τ of x), Θ quantiles of y, p terms, n rows and
B draws. An estimate is a fit with B = 1 and no row counts.
"""
