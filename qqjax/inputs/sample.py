"""The rows that an estimator is fitted on."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from qqjax.inputs.columns import Column
from qqjax.inputs.effects import Effects, FirstStep
from qqjax.timeseries.panel_index import PanelIndex, renumber_codes


@dataclass(frozen=True, eq=False)
class Sample:
    """Complete, finite rows in float64: in the order of their timeline."""

    y: np.ndarray  # (n,), less any fixed effects
    x: np.ndarray  # (n,)
    controls: np.ndarray  # (n, k): the lags of y, then the user's controls
    moderators: np.ndarray  # (n, m)
    weights: np.ndarray  # (n,), positive
    cluster: np.ndarray | None  # (n,) codes from 0
    index: pd.Index  # (n,) the rows' labels
    timeline: PanelIndex
    y_name: str
    x_name: str
    control_names: tuple[str, ...]
    moderator_names: tuple[str, ...]
    lags: int
    dropped: dict[str, int]  # how many rows, by cause: "missing", "lost to lags", ...
    has_intercept: bool = True  # only a linear model can lack it
    has_x: bool = True  # False for an intercept alone, whose x is all zeros
    clusters: pd.Index | None = None  # the label of each code of `cluster`
    effects: Effects | None = None
    n_curved: int = 1  # how many regressors may bend in the effects' first step
    # The categories and formulas, to encode new rows. They hold code, which a file must not.
    encoders: tuple[Column, ...] = field(default=(), repr=False, metadata={"saved": False})

    @property
    def n_dropped(self) -> int:
        return sum(self.dropped.values())

    @property
    def dated(self) -> bool:
        """Whether the rows have dates, years or other times."""
        return self.timeline.times is not None

    @property
    def covariates(self) -> np.ndarray:
        """The lags, controls and moderators, (n, k + m)."""
        return np.hstack([self.controls, self.moderators])

    @property
    def in_model(self) -> slice:
        """The model's terms among those of `local_design`, which begin with an intercept and x."""
        return slice(0 if self.has_intercept else 1, None if self.has_x else 1)

    def terms(self, degree: int) -> tuple[str, ...]:
        """Return the names of the columns of the local design, in order."""
        interactions = (f"{self.x_name}:{name}" for name in self.moderator_names)
        quadratic = (f"{self.x_name}^2",) if degree == 2 else ()
        covariates = (*self.control_names, *self.moderator_names)
        return ("intercept", self.x_name, *covariates, *interactions, *quadratic)[self.in_model]

    def first_step(self) -> FirstStep:
        """Return the regression that finds the fixed effects."""
        assert self.effects is not None
        regressors = self.design(float(np.median(self.x)))[:, int(self.has_intercept) :].T
        return FirstStep(self.effects, regressors, self.n_curved, self.weights)

    def less_effects(self) -> "Sample":
        """Return the sample with any fixed effects taken out of y."""
        if self.effects is None:
            return self
        return replace(self, y=self.y - self.first_step().split(self.y)[0])

    def take(self, rows: slice) -> "Sample":
        """Return some neighbouring rows of a sample that has no fixed effects."""
        used, cluster = (None, None) if self.cluster is None else renumber_codes(self.cluster[rows])
        names = "y", "x", "controls", "moderators", "weights", "index"
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in names},
            cluster=cluster,
            clusters=None if self.clusters is None else self.clusters[used],
            timeline=self.timeline.take(rows),
            dropped={},
        )

    def design(self, origin: float = 0, degree: int = 1) -> np.ndarray:
        """Return the (n, p) columns of `terms`, with x measured from `origin`."""
        return local_design(self.x - origin, self.covariates, self, degree == 2)[:, self.in_model]


def local_design(
    offset: np.ndarray, covariates: np.ndarray, sample: Sample | None, quadratic: bool
) -> np.ndarray:
    """Return the (n, p) columns of `Sample.terms` at offsets x − x_τ (n,) and covariates (n, k)."""
    columns = [np.ones_like(offset), offset, covariates]
    if sample is not None and (count := len(sample.moderator_names)):
        columns.append(offset[:, None] * (covariates[:, -count:] - sample.moderators.mean(axis=0)))
    return np.column_stack([*columns, offset**2] if quadratic else columns)
