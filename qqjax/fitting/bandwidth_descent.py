"""The bandwidth by gradient descent on the held-out loss, through the derivatives of `core`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qqjax.core.grid import fit_grid
from qqjax.engine.compiled import fitting_scope, on_one_device, padded_rows
from qqjax.engine.devices import device_mesh
from qqjax.engine.solver import padded
from qqjax.engine.workers import n_cores, run_tasks
from qqjax.fitting.held_out import Fold, HeldOut, HeldOutLoss, fold_losses, loses_cells
from qqjax.fitting.jobs import as_data
from qqjax.inputs.sample import Sample
from qqjax.solver.rows import Data

N_STEPS = 12
_UNSEEN = 1e-100  # a held-out row's weight: at zero it would leave the ranks and x_τ too


def descend_bandwidth(score: Callable[[float], HeldOutLoss], candidates: list[float]) -> None:
    """Run Adam on the log of the bandwidth, within the candidates' range, from its middle.

    Adam's steps do not depend on the size of the loss, and so not on the units of y.
    """
    import optax

    optimizer = optax.adam(optax.exponential_decay(0.35, 1, 0.85), b1=0.3, b2=0.7, eps=1e-300)
    low, bandwidth, high = candidates[0], candidates[len(candidates) // 2], candidates[-1]
    widest = score(high)  # shows which cells can be fitted at all
    with fitting_scope():
        state = optimizer.init(np.log(bandwidth))
        for _ in range(N_STEPS):
            scores = score(bandwidth)
            if loses_cells(scores, widest):
                low = bandwidth = min(1.2 * bandwidth, high)
            else:
                step, state = optimizer.update(scores.slope, state)
                bandwidth = float(np.clip(bandwidth * np.exp(step), low, high))


def differentiated(
    sample: Sample, degree: int, held: HeldOut, device: Any
) -> Callable[[float], HeldOutLoss]:
    """Return a function that scores a bandwidth, with the slope of its loss."""
    n_rows = padded_rows(len(sample.y))
    data = as_data(sample, n_rows)
    weights = data.weights / data.weights.max() * np.maximum(padded(held.training, n_rows), _UNSEEN)
    smoothing = None if held.smoothing == "auto" else np.float64(held.smoothing)
    options = held.y_quantiles, held.x_quantiles, smoothing, held.min_obs
    program = _fold_program(degree, device_mesh(device).local_devices[0])

    def score(bandwidth: float) -> HeldOutLoss:
        def one(number: int) -> np.ndarray:
            rows = data._replace(weights=weights[number])
            with fitting_scope():
                return np.array(program(np.log(bandwidth), rows, held.folds[number], *options))

        losses, slopes = np.sum(run_tasks(one, range(len(weights)), n_cores()), 0)
        return HeldOutLoss(losses, slopes[~np.isnan(losses)].sum())

    return score


@functools.cache
def _fold_program(degree: int, device: jax.Device) -> Callable:
    def with_slopes(
        log_bandwidth: Array,
        data: Data,
        fold: Fold,
        y_quantiles: Array,
        x_quantiles: Array,
        smoothing: Array | None,
        min_obs: Array,
    ) -> tuple[Array, Array]:
        def losses(log_bandwidth: Array) -> Array:
            fit = fit_grid(
                data.y,
                data.x,
                y_quantiles,
                x_quantiles,
                controls=data.controls.T,
                moderators=data.moderators.T,
                weights=data.weights,
                degree=degree,
                bandwidth=jnp.exp(log_bandwidth),
                smoothing="auto" if smoothing is None else smoothing,
                min_obs=min_obs,
            )
            return fold_losses(fit.params, fold, y_quantiles)

        # With one argument, forward mode gives every cell's slope at once.
        return jax.jvp(losses, (log_bandwidth,), (jnp.ones_like(log_bandwidth),))

    return on_one_device(with_slopes, device)
