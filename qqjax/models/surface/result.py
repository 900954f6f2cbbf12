"""A fitted surface, with all that can be shown of it or asked of it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qqjax.models.surface.arrays import build_result_fields
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.finding import term_words
from qqjax.models.surface.influence import compute_influence
from qqjax.models.surface.methods import methods_paragraph, surface_options
from qqjax.models.surface.prediction import predict
from qqjax.models.surface.report import surface_chapters, surface_exhibits
from qqjax.models.surface.summary import summarise
from qqjax.models.surface.tables import (
    regions_table,
    starred_regions,
    surface_matrices,
    surface_table,
    tidy_frame,
)
from qqjax.output.axes import Axes
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.result import Chapter, Exhibit
from qqjax.output.settings import Settings
from qqjax.output.summary import Summary
from qqjax.output.tables import PaperTable

if TYPE_CHECKING:
    from qqjax.core.grid import GridFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QQResult(SurfaceCells):
    """A surface of estimates, with θ (quantiles of y) on rows and τ (quantiles of x) on columns.

    The result is immutable and its arrays are read-only. Errors, tests, tables and plots are about
    the term in focus, at first the slope; `term` moves the focus.

    Attributes:
        params: Every term's estimate, (Θ, T, p).
        draws: The bootstrap draws, (B, Θ, T, p); NaN where a draw failed.
        terms: The p names: intercept, x, lags, controls, moderators, the quadratic term.
        status: Each cell's outcome, (Θ, T). "too_few_observations", "singular" and
            "not_converged" cells are NaN. "degenerate" cells have an estimate but no inference.
        r_squared: The pseudo R² of each cell, (Θ, T).
        degrees_of_freedom: Of each cell's t distribution, (Θ, T); NaN where inference is off.
            The intercept's are these to the power ⅔.
        term_freedom: The most that each term may have, (Θ, T, p), or None for no limit. A rare
            dummy has fewer than the slope, or NaN.
        term_reasons: For each term, why its inference is withheld where it is; see `withheld`.
        smoothing_width: Half-width of the smoothed loss in y's units, (Θ, T); 0 for an exact fit.
        y_quantiles: The levels θ, (Θ,).
        x_quantiles: The levels τ, (T,).
        x_values: The sample quantiles of x at those levels, (T,).
        n_effective: The effective rows, (Σw)²/Σw², in each column, (T,).
        n_obs: The rows that were fitted.
        y_name: The outcome's name.
        x_name: The regressor's name.
        settings: The options of the fit.
        sample: The rows themselves, or None for a result built from arrays.
        notes: Cautions that the summary prints.
        focus: The term that `coefficient` and the like refer to.
        derived: "denoised", "difference in" or "mean-group" for a surface that is made from others.
        scope: Whose surface that is, such as "US less UK".
        derivation: How it was made, in sentences.
        x_minimum: The smallest x, for a result that was built from a `GridFit` and has no `sample`.
        covariate_means: Likewise, the means of the controls and then the moderators.
    """

    @classmethod
    def from_arrays(
        cls,
        params: "ArrayLike | GridFit",
        y_quantiles: ArrayLike | None = None,
        x_quantiles: ArrayLike | None = None,
        *,
        draws: ArrayLike | None = None,
        status: ArrayLike | None = None,
        terms: tuple[str, ...] | list[str] | None = None,
        r_squared: ArrayLike | None = None,
        degrees_of_freedom: ArrayLike | None = None,
        smoothing_width: ArrayLike | None = None,
        x_values: ArrayLike | None = None,
        n_effective: ArrayLike | None = None,
        n_obs: int = 0,
        y_name: str = "y",
        x_name: str = "x",
        settings: Settings | None = None,
    ) -> "QQResult":
        """Build a result from arrays computed elsewhere, so that tables and plots work on them.

        The arrays are checked and copied. What is not given is NaN.

        Args:
            params: Shape (Θ, T, p), the intercept first and the slope second; or (Θ, T), a slope.
                Or a whole `core.GridFit`, which also supplies the arguments that are not given.
            y_quantiles: The levels of the rows. By default 0.05, 0.10, ..., 0.95.
            x_quantiles: The levels of the columns, with the same default.
            draws: Joint bootstrap draws, shape (B, *params.shape).
            status: (Θ, T) names or `Status` codes. By default a cell without a slope is
                "not_converged" and the others are "ok". Failed cells are set to NaN.
            terms: The p names. By default "intercept", `x_name`, "term_2", ... For `predict`,
                name them, and call a quadratic term `x_name + "^2"`.
            r_squared: Shape (Θ, T).
            degrees_of_freedom: Broadcasts to (Θ, T). By default 3·n_effective·min(θ, 1 − θ), or
                the normal limit when `n_effective` is not given.
            smoothing_width: Broadcasts to (Θ, T).
            x_values: The quantiles of x, (T,). `predict` needs them.
            n_effective: Shape (T,).
            n_obs: The number of rows; 0 when unknown.
            y_name: The outcome's name.
            x_name: The regressor's name.
            settings: How the arrays were estimated.
        """
        arguments = {
            "params": params,
            "y_quantiles": y_quantiles,
            "x_quantiles": x_quantiles,
            "draws": draws,
            "status": status,
            "terms": terms,
            "n_obs": n_obs or None,
            "r_squared": r_squared,
            "degrees_of_freedom": degrees_of_freedom,
            "smoothing_width": smoothing_width,
            "x_values": x_values,
            "n_effective": n_effective,
            "settings": settings,
        }
        return cls(**build_result_fields(arguments, str(x_name)), y_name=str(y_name))

    @property
    def results(self) -> pd.DataFrame:
        """A new table with one row for each cell, θ varying fastest."""
        return tidy_frame(self)

    @property
    def axes(self) -> Axes:
        """The axes of the term in focus."""
        return {"y_quantile": self.y_quantiles, "x_quantile": self.x_quantiles}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the mean of the term in focus over all cells, and over each third of x."""
        regions = starred_regions(self, significance).query("y_region == 'all'")
        term = "slope" if self.focus == self.x_name else term_words(self)
        term = f"{self.derived} {term}".strip()
        return KeyEstimates(
            f"Quantile-on-quantile regression: mean {term}",
            ["all cells" if name == "all" else f"{name} τ" for name in regions.x_region],
            stack_key_columns(regions.assign(p_value=regions.stars)),
            significance,
            {"Observations": f"{self.n_obs:,}"} if self.n_obs else {},
        )

    def predict(
        self, x: ArrayLike, controls: Any = None, *, extrapolation: str = "nan"
    ) -> pd.DataFrame:
        """Return the conditional quantiles of y: a row for each value of x, a column for each θ.

        A kernel fit blends the local polynomials of the two τ columns on either side of x. A subset
        fit uses the narrowest subset that holds x. The quantiles of each row are then sorted, so
        that they never cross. A column in which every cell failed is skipped.

        Args:
            x: One value of the regressor, or several.
            controls: The lags, controls and moderators: a frame or mapping of the raw variables, to
                which categories and formulas are applied as in the fit. Or the `terms` themselves,
                by name or as an array in their order, which is all that a loaded result takes. One
                row serves every x. Those that are not given are held at their sample means.
            extrapolation: Beyond the fitted range of x: "nan" gives NaN and a warning, "linear"
                follows the tangent at the end of the range, and "constant" keeps the value there.
        """
        return predict(self, x, controls, extrapolation)

    def influence(self, y_quantile: float, x_quantile: float) -> pd.Series:
        """Return b less b without the row, for each row; b is one cell of the term in focus.

        The ranks of x and x_τ are held fixed. Up to about 1,400 rows, every value is a refit. In a
        longer sample the rows of highest leverage are, and the others take one Newton step. A row
        without which the term cannot be estimated gets NaN.

        Raises:
            ValueError: If the cell is not on the grid, or has no estimate.
        """
        return compute_influence(self, y_quantile, x_quantile)

    def summary(self) -> Summary:
        """Give the finding, the fit and its tests: text when printed, HTML in a notebook."""
        return summarise(self)

    def tables(self, significance: str | None) -> list[PaperTable]:
        tested = np.isfinite(self.p_value).any()
        regions = [regions_table(self, significance)] if tested else []
        return [surface_table(self, significance), *regions]

    def matrices(self) -> dict[str, pd.DataFrame]:
        return surface_matrices(self)

    def exhibits(self) -> list[Exhibit]:
        return surface_exhibits(self)

    def chapters(self) -> list[Chapter]:
        return surface_chapters(self)

    def methods(self) -> str:
        return methods_paragraph(self)

    def options(self) -> dict[str, object]:
        return surface_options(self) | super().options()

    def __repr__(self) -> str:
        rows, columns = self.status.shape
        return (
            f"<QQResult: {self.y_name} on {self.x_name}, term {self.focus!r}, "
            f"{rows} x {columns} cells, {self.n_draws} draws>"
        )
