"""How much each row counts in a column of the grid, and the default widths."""

from qqjax.solver.backend import Array, namespace


def kernel_weights(ranks: Array, x_quantile: Array, bandwidth: Array) -> Array:
    """Return exp(−½((F − τ) / h)²) for ranks F = (mid-rank − ½) / n."""
    exponent = -0.5 * ((ranks - x_quantile) / bandwidth) ** 2
    return namespace(exponent).exp(exponent)


def subset_weights(x: Array, x_value: Array) -> Array:
    """Return 1{x ≤ x_τ}."""
    return (x <= x_value).astype(x.dtype)


def effective_rows(weights: Array) -> Array:
    """Return Kish's effective sample size, (Σw)² / Σw², along the last axis."""
    squares = (weights**2).sum(axis=-1)
    return weights.sum(axis=-1) ** 2 / namespace(weights).where(squares > 0, squares, 1)


def default_bandwidth(n_obs: Array) -> Array:
    """Return the bandwidth of `bandwidth="auto"`: 0.35·n^(−1/5), then n^(−1/4) past 1,000 rows.

    The error of a local quadratic's slope is least at the rate n^(−1/7), but its bias then never
    becomes small beside its standard error, and intervals on curved surfaces cover too little.
    """
    excess = n_obs / 1000 - 1
    thousands = 1 + (excess + abs(excess)) / 2  # at least 1, for a number or a tracer
    return 0.35 * n_obs**-0.2 * thousands**-0.05


def default_smoothing(n_effective: Array, n_terms: int) -> Array:
    """Return ((p + log n) / n)^0.4, the rate of He, Pan, Tan and Zhou (2023).

    Twice this converges faster, but uniform bands then cover only 89% at n = 300.
    """
    xp = namespace(n_effective)
    rows = xp.maximum(n_effective, 1)
    return ((n_terms + xp.log(rows)) / rows) ** 0.4
