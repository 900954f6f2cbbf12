"""A fitted surface as tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.options import choice
from qqjax.models.surface.cells import SurfaceCells, check_surface
from qqjax.models.surface.finding import subject_words
from qqjax.output.plots.grid import common_text, places, tails_and_middle
from qqjax.output.settings import format_effects_note
from qqjax.output.summary import sentence_case
from qqjax.output.tables import PaperTable, level_labels, spread, stars_words

# The values of `type=`, which follow the R package, and the attribute that each one reads.
SURFACES = {
    "coefficient": "coefficient",
    "std_error": "std_error",
    "t_value": "t_value",
    "pvalue": "p_value",
    "pvalue_adjusted": "p_value_adjusted",
    "rsquared": "r_squared",
}


def surface_array(fit: SurfaceCells, type: str) -> np.ndarray:
    """Return the (Θ, T) array that a `type=` argument names."""
    check_surface(fit)
    return getattr(fit, SURFACES[choice(type, "type", tuple(SURFACES))])


def tidy_frame(fit: SurfaceCells) -> pd.DataFrame:
    """Return a row for each cell, θ varying fastest: the R package's columns, then ours."""
    lower, upper = fit.conf_int()
    uniform_lower, uniform_upper = fit.conf_int(uniform=True)
    columns: dict[str, Any] = {
        "y_quantile": fit.y_quantiles[:, None],
        "x_quantile": fit.x_quantiles,
        "coefficient": fit.coefficient,
        "std_error": fit.std_error,
        "t_value": fit.t_value,
        "p_value": fit.p_value,
        "r_squared": fit.r_squared,
        "method": fit.settings.method + ", denoised" * fit.is_denoised,
        "term": fit.focus,
        "p_value_adjusted": fit.p_value_adjusted,
        "lower": lower,
        "upper": upper,
        "uniform_lower": uniform_lower,
        "uniform_upper": uniform_upper,
        "x_value": fit.x_values,
        "n_effective": fit.n_effective,
        "failed_draws": fit.failed_draws,
        "status": fit.status,
    }
    grid = fit.status.shape
    return pd.DataFrame(
        {name: np.broadcast_to(column, grid).flatten("F") for name, column in columns.items()}
    )


def qq_statistics(fit: SurfaceCells) -> pd.DataFrame:
    """Summarise the surface of the term in focus, leaving out failed cells.

    Returns:
        The columns `Statistic` and `Value`: the mean, median, minimum, maximum and standard
        deviation of the coefficient; the first four of those for the pseudo R²; the number of
        cells with p < 0.05 (NaN without p-values); and the number of cells in the grid.
    """
    check_surface(fit)
    values = {f"{name} Coefficient": value for name, value in spread(fit.coefficient).items()}
    values |= {f"{name} R-squared": value for name, value in spread(fit.r_squared).items()}
    del values["SD R-squared"]
    significant = float(np.count_nonzero(fit.p_value < 0.05))
    values["Significant (p < 0.05)"] = significant if np.isfinite(fit.p_value).any() else np.nan
    values["Total Results"] = fit.status.size
    return pd.DataFrame({"Statistic": list(values), "Value": np.array([*values.values()], float)})


def qq_to_matrix(fit: SurfaceCells, type: str = "coefficient") -> pd.DataFrame:
    """Return one surface, with the quantiles of y as its index and those of x as its columns.

    Args:
        fit: A fitted surface.
        type: "coefficient", "std_error", "t_value", "pvalue", "pvalue_adjusted" or "rsquared".
    """
    return pd.DataFrame(
        surface_array(fit, type).copy(),
        index=pd.Index(fit.y_quantiles, name=f"quantile of {fit.y_name}"),
        columns=pd.Index(fit.x_quantiles, name=f"quantile of {fit.x_name}"),
    )


def surface_matrices(fit: SurfaceCells) -> dict[str, pd.DataFrame]:
    """Return the (Θ, T) arrays that a workbook gives a sheet each."""
    corner = f"quantile of {fit.y_name} (down) by quantile of {fit.x_name} (across)"
    arrays = {name: getattr(fit, name) for name in SURFACES.values()}
    arrays |= dict(zip(("lower", "upper", "status"), (*fit.conf_int(), fit.status), strict=True))
    index = pd.Index(fit.y_quantiles, name=corner)
    return {name: pd.DataFrame(array, index, fit.x_quantiles) for name, array in arrays.items()}


def surface_table(fit: SurfaceCells, significance: str | None) -> PaperTable:
    """Return every cell over its error."""
    sentences = (
        f"θ is the quantile of {fit.y_name} and τ the quantile of {fit.x_name}.",
        fit.table_note(significance),
        f"{fit.n_obs:,} observations." if fit.n_obs else "",
    )
    return PaperTable(
        sentence_case(subject_words(fit)),
        level_labels(fit.y_quantiles),
        level_labels(fit.x_quantiles),
        fit.coefficient,
        fit.std_error,
        fit.p_values(significance),
        corner="θ",
        spanner="τ",
        note=" ".join(filter(None, sentences)),
        one_unit=True,
    )


def starred_regions(fit: SurfaceCells, significance: str | None) -> pd.DataFrame:
    """Return `regions`, with the p-values that give a table's stars as the column `stars`."""
    regions = fit.regions()
    kinds = {"familywise": regions.p_value_adjusted, "pointwise": regions.p_value, None: np.nan}
    return regions.assign(stars=kinds[significance])


def regions_table(fit: SurfaceCells, significance: str | None) -> PaperTable:
    """Return the means over the named regions, with those of y down and those of x across."""
    regions = starred_regions(fit, significance)
    rows, columns = regions.y_region.unique(), regions.x_region.unique()
    values, errors, p_values = (
        regions[name].to_numpy().reshape(len(rows), -1)
        for name in ("estimate", "std_error", "stars")
    )
    note = f"θ is the quantile of {fit.y_name} and τ that of {fit.x_name}. "
    note += "The low third holds the quantiles under 1/3, and the high third those over 2/3. "
    return PaperTable(
        f"{sentence_case(subject_words(fit))}: means over regions",
        [*map(sentence_case, rows)],
        [*map(sentence_case, columns)],
        values,
        errors,
        p_values,
        corner="θ",
        spanner="τ",
        note=note + fit.table_note(significance).replace("cells", "regions"),
        one_unit=True,
    )


def columns_table(
    fits: Mapping[str, SurfaceCells], spanner: str, significance: str | None
) -> PaperTable:
    """Return a column for each surface on one grid, and rows for its mean and main cells."""
    first = next(iter(fits.values()))
    levels = first.y_quantiles, first.x_quantiles
    cells = np.ix_(*(places(grid, tails_and_middle(grid), "quantiles") for grid in levels))
    labels = [
        f"θ = {y:.4g}, τ = {x:.4g}"
        for y in levels[0][cells[0].ravel()]
        for x in levels[1][cells[1].ravel()]
    ]
    figures = [
        (fit.coefficient, fit.std_error, fit.p_values(significance)) for fit in fits.values()
    ]
    values, errors, p_values = (
        np.array(figures)[..., cells[0], cells[1]].reshape(len(fits), 3, -1).transpose(1, 2, 0)
    )
    means = [fit.average() for fit in fits.values()]
    values = np.vstack([[mean.estimate for mean in means], values])
    errors = np.vstack([[mean.std_error for mean in means], errors])
    stars = [starred_regions(fit, significance).stars[0] for fit in fits.values()]
    p_values = np.vstack([stars, p_values])
    note = "θ is the quantile of the outcome and τ that of the regressor."
    note = f"{note} {format_effects_note(first.sample)}".strip()
    if np.isfinite(errors).any():
        note += " Bootstrap standard errors are in parentheses."
        note += f" {stars_words(significance)}" if significance else ""
    return PaperTable(
        sentence_case(common_text([subject_words(fit) for fit in fits.values()], "slopes")),
        ["Mean of all cells", *labels],
        list(fits),
        values,
        errors,
        p_values,
        spanner=spanner,
        footer=[("Observations", *(f"{fit.n_obs:,}" for fit in fits.values()))],
        note=note,
        one_unit=True,
    )
