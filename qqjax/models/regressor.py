"""A quantile-on-quantile surface as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from qqjax.inference.prediction import EXTRAPOLATIONS
from qqjax.inputs.options import choice, quantile_grid, whole_number
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.quantile import QuantileResult, quantile_regression
from qqjax.models.surface.prediction import extract_polynomials, predict_in_chunks
from qqjax.models.surface.regression import qq_regression
from qqjax.models.surface.result import QQResult
from qqjax.solver.design import Model
from qqjax.solver.losses import check_loss
from qqjax.solver.weights import default_bandwidth, effective_rows, kernel_weights

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        'QQRegressor needs scikit-learn 1.6 or later. Run: pip install "qqjax[sklearn]"'
    ) from error

# Multiples of the default bandwidth. The last makes the kernel flat.
_BANDWIDTH_MULTIPLES = np.append(1.25 ** np.arange(16), 1e9)


class QQRegressor(RegressorMixin, BaseEstimator):
    """Predicts conditional quantiles of y with `qq_regression`, in scikit-learn's interface.

    One column of X is the regressor x, and the others are controls. `score` is minus the mean
    pinball loss, so `GridSearchCV` needs no `scoring`. A control that is constant near some x_τ has
    no effect on the predictions there.

    Args:
        quantile: The level θ to predict. With a list, `predict` has a column for each level.
        x_column: Which column of X is x: its index, or its name in a frame.
        x_quantiles: The levels τ. By default 0.05, 0.10, ..., 0.95.
        method: As in `qq_regression`, like `degree`, `smoothing`, `min_obs` and `backend`.
        bandwidth: A number, "cv" or "gradient"; or "auto" for the default rule, widened until every
            column has enough rows.
        extrapolation: As in `QQResult.predict`.

    Attributes:
        result_: The `QQResult`, without draws. If X has too few rows for any local fit, `fit` warns
            and this is the `QuantileResult` of a linear quantile regression.

    Examples:
        >>> import qqjax as qq
        >>> data = qq.datasets.simulate("tanh").data
        >>> qq.QQRegressor(quantile=0.05).fit(data[["x"]], data["y"]).predict(data[["x"]]).shape
        (500,)
    """

    result_: QQResult | QuantileResult

    def __init__(
        self,
        quantile: Any = 0.5,
        *,
        x_column: int | str = 0,
        x_quantiles: Any = None,
        method: str = "kernel",
        degree: int | None = None,
        bandwidth: float | str = "auto",
        smoothing: float | str = "auto",
        min_obs: float = 10,
        extrapolation: str = "linear",
        backend: str = "auto",
    ) -> None:
        self.quantile = quantile
        self.x_column = x_column
        self.x_quantiles = x_quantiles
        self.method = method
        self.degree = degree
        self.bandwidth = bandwidth
        self.smoothing = smoothing
        self.min_obs = min_obs
        self.extrapolation = extrapolation
        self.backend = backend

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the surface to (n, features) X and (n,) y."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=3)
        choice(self.extrapolation, "extrapolation", EXTRAPOLATIONS)
        levels, model = quantile_grid(self.quantile, "quantile"), Model.of(self.method, self.degree)
        x, controls = self._split_features(X)
        options: dict = {"n_boot": 0, "smoothing": self.smoothing, "backend": self.backend}
        required_rows = max(self.min_obs, 2 * model.n_terms(controls.shape[1], 0))
        if len(y) <= required_rows:
            emit_warning(
                f"A local fit needs more than {required_rows:g} rows and X has {len(y)}, so "
                "QQRegressor fits a linear quantile regression.",
            )
            self.result_ = quantile_regression(y, X, quantiles=levels, **options)
            return self
        x_quantiles, bandwidth = quantile_grid(self.x_quantiles, "x_quantiles"), self.bandwidth
        if isinstance(bandwidth, str) and bandwidth == "auto":
            bandwidth = _select_bandwidth(x, x_quantiles, required_rows)
        self.result_ = qq_regression(
            y,
            x,
            controls=controls if controls.size else None,
            y_quantiles=levels,
            x_quantiles=x_quantiles,
            method=model.method,
            degree=model.degree,
            bandwidth=bandwidth,
            min_obs=self.min_obs,
            verbose=False,
            **options,
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the (m,) conditional quantiles, or (m, levels) if `quantile` is a list."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if isinstance(self.result_, QuantileResult):
            quantiles = self.result_.predict(X).to_numpy(copy=True)
        else:
            polynomials = extract_polynomials(self.result_)[0]
            quantiles = predict_in_chunks(polynomials, *self._split_features(X), self.extrapolation)
        return quantiles if np.ndim(self.quantile) else quantiles[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return minus the mean pinball loss, over the rows and the levels: higher is better."""
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        check_consistent_length(X, y, sample_weight)
        residuals = y[:, None] - self.predict(X).reshape(len(y), -1)
        losses = check_loss(residuals, quantile_grid(self.quantile, "quantile")).mean(axis=1)
        return -float(np.average(losses, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's checks expect an R² above 0.5
        return tags

    def _split_features(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return x and the controls."""
        if isinstance(self.x_column, str):
            names = list(getattr(self, "feature_names_in_", ()))
            if self.x_column not in names:
                raise ValueError(f"x_column={self.x_column!r} is not among X's names, {names}.")
            index = names.index(self.x_column)
        elif (index := whole_number(self.x_column, "x_column", 0)) >= X.shape[1]:
            raise ValueError(f"x_column={index} is out of range for {X.shape[1]} columns of X.")
        return X[:, index], np.delete(X, index, axis=1)


def _select_bandwidth(x: np.ndarray, x_quantiles: np.ndarray, required_rows: float) -> float | str:
    """Return "auto", or the first wider bandwidth at which every column has `required_rows`."""
    ranks = (rankdata(x) - 0.5) / len(x)
    for multiple in _BANDWIDTH_MULTIPLES:
        bandwidth = multiple * default_bandwidth(len(x))
        weights = (kernel_weights(ranks, level, bandwidth) for level in x_quantiles)
        if min(map(effective_rows, weights)) >= required_rows:
            break
    return "auto" if multiple == 1 else float(bandwidth)
