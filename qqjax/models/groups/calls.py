"""One estimator over several outcomes, regressors or groups."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, cast

from qqjax.inputs.messages import listing
from qqjax.models.groups.plan import FitPlan, plan_fits
from qqjax.models.groups.result import GroupResults
from qqjax.models.groups.runner import FitOutcome, attempt_fit, collect_outcomes
from qqjax.models.surface.regression import qq_regression
from qqjax.models.surface.result import QQResult
from qqjax.output.model_results import ModelResults
from qqjax.output.result import Result


def fit_models(
    estimator: Callable[..., Result],
    y: Any = None,
    x: Any = None,
    data: Any = None,
    by: Any = None,
    *,
    verbose: bool | str = "auto",
    **options: Any,
) -> ModelResults | GroupResults:
    """Run an estimator for each of several outcomes, for each group of a long table, or both.

    Each fit equals the estimator's own on those rows, except that dates are found, and lags between
    regimes made, on the whole table. All count as one job, on one back end.

    Args:
        estimator: Any function of `(y, x, data, **options)` that returns a result, such as
            `quantile_regression`. Without `y` it is called with `data` alone, as `describe` is.
        y: The outcome or a formula; or several, as a list or a frame.
        x: What the estimator takes as x. If that is one column, as for a surface, a list or a
            frame gives a fit for each column.
        data: A pandas or polars frame.
        by: The column or index level that labels the groups, a list of them, or the labels.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
        **options: Other arguments of the estimator.

    Returns:
        A read-only dict from label to result, with one `results` table, one summary, tables with a
        row for each fit, and figures. A label is the name of y, the name of x and the group's
        labels, of those that vary; several make a tuple. Surfaces give a `GroupResults`.

    Raises:
        ValueError: If an input is bad, or nothing can be fitted.

    Warns:
        QQWarning: Once, if fits were skipped or have warnings of their own.

    Examples:
        >>> import qqjax as qq
        >>> engel = qq.datasets.engel()
        >>> formulas = ["foodexp ~ income", "foodexp ~ log(income)"]
        >>> len(qq.fit_models(qq.quantile_regression, formulas, data=engel, n_boot=0))
        2
    """
    if not callable(estimator):
        raise TypeError(
            f"estimator must be a function such as qq.quantile_regression, not {estimator!r}."
        )
    plan = plan_fits(estimator, data, by, {"y": y, "x": x} | options)
    row_counts = {label: fit.row_count for label, fit in plan.fits.items()}
    notes: tuple[str, ...] = ()
    design = "We fit each series on its own."
    if plan.table is not None and plan.grouping is not None:
        design = f"We split the rows by {listing(plan.grouping.names)}."
        if unlabelled := len(plan.table.frame) - sum(map(len, plan.grouping.rows.values())):
            notes = (f"{unlabelled:,} rows have no group and were left out.",)
    fields = collect_outcomes(_iterate_outcomes(estimator, plan), row_counts, verbose, notes)
    are_surfaces = all(isinstance(fit, QQResult) for fit in fields["fits"].values())
    result_class = GroupResults if are_surfaces else ModelResults
    return result_class(**fields, by=plan.label_names, design=design)


def qq_by_group(
    y: Any, x: Any, data: Any, by: Any, *, verbose: bool | str = "auto", **options: Any
) -> GroupResults:
    """Fit one surface for each country, asset or other group: `fit_models(qq_regression, ...)`.

    Each group has its own quantiles, bandwidth and bootstrap. If dates repeat across groups, as
    for countries, lags stay within a group. If they do not, as for regimes, lags are made on the
    whole table before it is split.

    Args:
        y: The outcome: the name of a column of `data`, or a value for each of its rows.
        x: The regressor, in the same forms.
        data: A pandas or polars frame.
        by: The column or index level that labels the groups, a list of them, or the labels.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
        **options: Any other arguments of `qq_regression`. `time` orders each group's rows, and
            `unit` names the units of groups that are themselves panels.

    Returns:
        A read-only dict from label to `QQResult`, with one tidy `results` table.
        `plot_qq_side_by_side` draws it as small multiples.
    """
    if by is None:
        raise TypeError("by must be a column name or the rows' labels, not None.")
    return cast(GroupResults, fit_models(qq_regression, y, x, data, by, verbose=verbose, **options))


def qq_by_series(
    y: Any, x: Any, data: Any = None, *, verbose: bool | str = "auto", **options: Any
) -> GroupResults:
    """Fit one surface for each of several outcomes or regressors: `fit_models(qq_regression, ...)`.

    Each is fitted as `qq_regression` would fit it alone, on all the rows that it has.

    Args:
        y: The outcome as in `qq_regression`; or several, as a list of columns or a frame.
        x: The same. If both are several, every pair is fitted.
        data: A pandas or polars frame.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
        **options: Any other arguments of `qq_regression`.

    Returns:
        What `qq_by_group` returns, under the names of the series, or pairs (y, x) of names.
    """
    return cast(GroupResults, fit_models(qq_regression, y, x, data, verbose=verbose, **options))


def _iterate_outcomes(estimator: Callable, plan: FitPlan) -> Iterator[tuple[Hashable, FitOutcome]]:
    if plan.is_builtin and estimator.__name__ == "quantile_regression":
        from qqjax.models.groups.lines import fit_quantile_batch

        yield from fit_quantile_batch(plan)
        return
    quiet = {"verbose": False} if "verbose" in inspect.signature(estimator).parameters else {}
    for label in plan.fits:
        yield label, attempt_fit(_call_estimator, estimator, plan.select_arguments(label) | quiet)


def _call_estimator(estimator: Callable, arguments: dict[str, Any]) -> Result:
    y, x, data = (arguments.pop(name) for name in ("y", "x", "data"))
    result = estimator(data, **arguments) if y is None else estimator(y, x, data, **arguments)
    if not isinstance(result, Result):
        raise TypeError(f"estimator must return a qqjax.Result, not a {type(result).__name__}.")
    return result
