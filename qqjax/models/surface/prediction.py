"""Conditional quantiles of y at new values of x."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inference.prediction import EXTRAPOLATIONS, LocalPolynomials, evaluate_quantiles
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.messages import listing
from qqjax.inputs.options import choice
from qqjax.inputs.sample import Sample, local_design
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.new_rows import new_rows

_CHUNK_ELEMENTS = 2**20  # of the (rows, T, p) design that is built at a time


def predict(fit: SurfaceCells, x: Any, controls: Any, extrapolation: str) -> pd.DataFrame:
    """Return the frame that `QQResult.predict` describes."""
    choice(extrapolation, "extrapolation", EXTRAPOLATIONS)
    polynomials, names = extract_polynomials(fit)
    if hasattr(x, "columns") and len(x.columns) > 1:
        raise TypeError(
            f"x takes the values of {fit.x_name} alone. Pass that column, and any covariates as "
            "controls."
        )
    column = numeric_column([x] if np.ndim(x) == 0 and not isinstance(x, str) else x, None, "x")
    points, covariates = new_rows(fit, column, controls, names)
    if extrapolation == "nan" and (outside := polynomials.detect_outside(points).sum()):
        low, high = polynomials.get_range()
        emit_warning(
            f"{outside:,} of the {len(points):,} values of {fit.x_name} lie outside the fitted "
            f"range, {low:.6g} to {high:.6g}, so their predictions are NaN. Pass "
            'extrapolation="linear" or "constant", or refit with more extreme x_quantiles.',
            UserWarning,
        )
    detector = None if controls is None else _build_unidentified_detector(fit)
    labelled = column.index is not None and len(column.index) == len(points)
    return pd.DataFrame(
        predict_in_chunks(polynomials, points, covariates, extrapolation, detector),
        index=column.index if labelled else None,
        columns=pd.Index(fit.y_quantiles, name=f"quantile of {fit.y_name}"),
    )


def predict_in_chunks(
    polynomials: LocalPolynomials,
    x: np.ndarray,
    covariates: np.ndarray,
    extrapolation: str,
    detect_unidentified: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Return `evaluate_quantiles` of any number of rows, in bounded memory."""
    chunk_count = len(x) * polynomials.params[0].size // _CHUNK_ELEMENTS + 1
    chunks = zip(
        np.array_split(x, chunk_count), np.array_split(covariates, chunk_count), strict=True
    )
    return np.concatenate(
        [
            evaluate_quantiles(polynomials, chunk_x, chunk, extrapolation, detect_unidentified)
            for chunk_x, chunk in chunks
        ]
    )


def extract_polynomials(fit: SurfaceCells) -> tuple[LocalPolynomials, tuple[str, ...]]:
    """Return a result's polynomials, and the names of its covariates."""
    fitted = np.isfinite(fit.params).any(axis=(0, 2))
    if "intercept" not in fit.terms or len(fit.terms) < 2 or np.isnan(fit.x_values[fitted]).any():
        raise ValueError("predict needs a result with an intercept, a slope and `x_values`.")
    quadratic, minimum, means = _is_quadratic(fit), fit.x_minimum, np.empty(0)
    if (sample := fit.sample) is not None:
        names = (*sample.control_names, *sample.moderator_names)
        minimum, means = sample.x.min(), sample.moderators.mean(axis=0)
    else:
        names = fit.terms[2 : len(fit.terms) - quadratic]
        if fit.covariate_means is not None:
            # The remaining terms are the products of x with the last covariates.
            count = len(fit.covariate_means)
            names, means = names[:count], fit.covariate_means[2 * count - len(names) :]
        elif names[-1:] == (f"term_{len(fit.terms) - 1}",):
            raise ValueError(
                f"predict cannot tell whether {listing(names)} holds controls or the quadratic "
                "term. Pass from_arrays the whole GridFit, or terms= with the quadratic term "
                f"named '{fit.x_name}^2'."
            )
    if minimum is None:
        minimum = np.inf
    subset_minimum = minimum if _uses_subsets(fit) else None
    arrays = fit.params, fit.y_quantiles, fit.x_values, means
    return LocalPolynomials(*arrays, quadratic, subset_minimum), names


def _build_unidentified_detector(fit: SurfaceCells) -> Callable[[np.ndarray], np.ndarray]:
    """Return the `detect_unidentified` of `evaluate_quantiles`.

    Near x_τ a dropped covariate is a combination of the kept terms, such as a dummy that is always
    0 there. The column predicts only new rows that obey the same relation.
    """
    fitted = np.isfinite(fit.params[..., :2]).all(axis=2, keepdims=True)
    dropped = (np.isnan(fit.params) & fitted).any(axis=0)  # (T, p)
    required = dropped.copy()
    required[:, -1] &= not _is_quadratic(fit)

    @functools.cache
    def fit_relation(index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (p, r) combinations that are 0 in a column, and their (r,) tolerances."""
        relation = np.eye(len(fit.terms))[:, required[index]]
        if fit.sample is None:
            return relation, np.zeros(relation.shape[1])
        design, kept = _select_local_design(fit, fit.sample, index), ~dropped[index]
        scale = np.abs(design).max(axis=0)
        scale[scale == 0] = 1
        design = design / scale
        relation[kept] = -np.linalg.lstsq(design[:, kept], design[:, required[index]])[0]
        return relation / scale[:, None], 2 * np.abs(design @ relation).max(axis=0) + 1e-8

    def detect_unidentified(design: np.ndarray) -> np.ndarray:
        unidentified = np.zeros(design.shape[:2], bool)
        for index in np.flatnonzero(required.any(axis=1)).tolist():
            relation, tolerance = fit_relation(index)
            unidentified[:, index] = (np.abs(design[:, index] @ relation) > tolerance).any(axis=1)
        return unidentified

    return detect_unidentified


def _select_local_design(fit: SurfaceCells, sample: Sample, index: int) -> np.ndarray:
    """Return the design of the sample's rows that carry the weight of one column."""
    if _uses_subsets(fit):
        near = sample.x <= fit.x_values[index]
    else:
        distance = (pd.Series(sample.x).rank(pct=True) - fit.x_quantiles[index]).abs().to_numpy()
        near = distance <= np.sort(distance)[int(fit.n_effective[index]) - 1]
    offsets = sample.x[near] - fit.x_values[index]
    return local_design(offsets, sample.covariates[near], sample, _is_quadratic(fit))


def _uses_subsets(fit: SurfaceCells) -> bool:
    """Tell whether the columns are subsets, as a custom model's are if it has no bandwidth."""
    custom = fit.settings.method == "custom" and fit.sample is not None
    return fit.settings.method == "subset" or (custom and fit.bandwidth is None)


def _is_quadratic(fit: SurfaceCells) -> bool:
    return len(fit.terms) > 2 and (fit.settings.degree == 2 or fit.terms[-1] == f"{fit.x_name}^2")
