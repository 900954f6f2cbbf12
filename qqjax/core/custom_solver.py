"""A custom model on one data set, behind the interface of the built-in solver."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from qqjax.core.custom_derivative import compute_influence
from qqjax.core.local import Custom, Slot
from qqjax.core.recipe import Recipe, fingerprint
from qqjax.engine.compiled import CompiledEngine, fitting_scope
from qqjax.engine.counts import Scheme, count_chunks, drawn_sums
from qqjax.engine.devices import device_mesh
from qqjax.engine.linearized import group_scheme
from qqjax.engine.solver import Solver, Surface
from qqjax.solver.design import Model
from qqjax.solver.draws import x_shifts
from qqjax.solver.rows import Data
from qqjax.status import Status

_DRAWS_IN_A_CALL = 8  # few, since Ctrl-C waits for the calls that have begun


class _OneAtATime(CompiledEngine):
    """One column in a call, on one device, and no padding for the user's functions to meet."""

    def __init__(self, n_obs: int, n_terms: int, verbose: bool | str, device: Any) -> None:
        super().__init__(n_obs, n_terms, verbose, device_mesh(device).local_devices[0])
        self.n_rows = n_obs

    def columns_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        return 1

    def draws_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        return _DRAWS_IN_A_CALL


class CustomSolver(Solver):
    """One data set and one model. Everything it returns is in the data's units.

    Args:
        data: NumPy float64 rows, all with positive weights.
        recipe: The model.
        start: Its (P,) starting parameters.
        standardize: Whether the model sees each variable less its mean, over its deviation.
        device: As in `qq_regression`. Of several, the first is used.
        verbose: Whether to show progress: True, False or "auto".
    """

    def __init__(
        self,
        data: Data,
        recipe: Recipe,
        start: Any,
        standardize: bool,
        device: Any,
        verbose: bool | str,
    ):
        table = np.vstack([data.y, data.x, data.controls])
        self.centres = table.mean(axis=1) if standardize else np.zeros(len(table))
        self.spreads = table.std(axis=1) if standardize else np.ones(len(table))
        self.spreads[self.spreads == 0] = 1
        table = (table - self.centres[:, None]) / self.spreads[:, None]
        data = data._replace(y=table[0], x=table[1], controls=table[2:])
        engine = _OneAtATime(len(data.y), len(table), verbose, device)
        super().__init__(data, Model(recipe.method, 1), engine)
        with fitting_scope():
            slot = _slots(fingerprint(recipe, start, data)).setdefault("slot", Slot(recipe))
        slot.recipe = recipe  # an earlier one may compute something else by now
        self.fitter = Custom(engine, self.fitter.rows, data, slot, start, _DRAWS_IN_A_CALL)

    def estimate(self, *arguments: Any, **options: Any) -> Surface:
        surface = super().estimate(*arguments, **options)
        return replace(
            surface,
            params=self._in_data_units(surface.params),
            smoothing_width=surface.smoothing_width * self.spreads[0],
            x_values=surface.x_values * self.spreads[1] + self.centres[1],
        )

    def bootstrap(self, surface: Surface, scheme: Scheme, n_draws: int) -> Any:
        return self._in_data_units(super().bootstrap(surface, scheme, n_draws))

    def make_draws(
        self, surface: Surface, scheme: Scheme, n_draws: int, draw_method: str
    ) -> tuple[Any, np.ndarray]:
        """Refit every cell, unless `draw_method` is "linearized" and every cell has a Hessian."""
        scheme, is_fitted = (
            group_scheme(draw_method, scheme, self.n_obs),
            surface.status == Status.OK,
        )
        if draw_method == "linearized":
            draws = self._in_data_units(self._linearize_draws(surface, scheme, n_draws))
            if (np.isfinite(draws) == np.isfinite(surface.params)).all():
                return draws, is_fitted
        return self.bootstrap(surface, scheme, n_draws), np.zeros_like(is_fitted)

    def _linearize_draws(self, surface: Surface, scheme: Scheme, n_draws: int) -> np.ndarray:
        """Return (B, Θ, T, 2 + k) first-order draws in the model's units; NaN where y is tied."""
        engine, fitter, grid = self.engine, cast(Custom, self.fitter), surface.grid
        planes, minimizers = np.split(grid.figures.params, [len(self.spreads)], axis=-1)
        rows, row_indices, shift_slopes = engine.fetch(fitter.rows), np.argsort(self.order), []

        def generate_influences() -> Iterator[np.ndarray]:
            for index in range(len(planes)):
                local = fitter.prepare(grid.x_quantiles[[index]], grid.tuning)
                arguments = (local, minimizers[[index]]), fitter.rows, grid.y_quantiles
                [by_count], [by_shift] = engine.fetch(
                    engine.solve(compute_influence, *arguments, slot=fitter.slot)
                )
                is_tied = local.linear.band.width[0] == 0 and fitter.slot.recipe.loss is None
                shift_slopes.append(np.where(is_tied, np.nan, by_shift))
                yield by_count.reshape(-1, self.n_obs)[:, row_indices]

        draws = planes + drawn_sums(scheme, generate_influences(), n_draws).reshape(
            -1, *planes.shape
        )
        chunks = count_chunks(scheme, self.n_obs, n_draws)
        shifts = np.hstack([x_shifts(grid.x_quantiles, rows, c.T[self.order]) for c in chunks])
        return (draws + shifts.T[..., None, None] * shift_slopes).swapaxes(1, 2)

    def _in_data_units(self, values: np.ndarray) -> np.ndarray:
        scaled = values[..., : len(self.spreads)] * self.spreads[0] / np.append(1, self.spreads[1:])
        scaled[..., 0] += self.centres[0] - np.nansum(scaled[..., 2:] * self.centres[2:], axis=-1)
        return scaled


@functools.lru_cache(maxsize=32)
def _slots(key: tuple) -> dict[str, Slot]:
    return {}
