"""The sample of a quantile-on-quantile regression, from the user's arguments."""

from itertools import count
from typing import Any

from qqjax.inputs.checks import check_design, check_distinct_names
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.covariates import covariate_columns
from qqjax.inputs.limits import check_terms
from qqjax.inputs.options import whole_number
from qqjax.inputs.rows import complete_rows
from qqjax.inputs.sample import Sample
from qqjax.inputs.table import as_table


def prepare_sample(
    y: Any,
    x: Any,
    data: Any = None,
    *,
    lags: int = 0,
    x_lag: int = 0,
    fixed_effects: Any = None,
    controls: Any = None,
    moderators: Any = None,
    weights: Any = None,
    cluster: Any = None,
    unit: Any = None,
    time: Any = None,
    in_time: bool = False,
) -> Sample:
    """Convert, align, lag and check the inputs of `qq_regression`, which documents them.

    `in_time` says that the order of the rows matters, even without lags.

    Raises:
        ValueError: A column is unknown, not numeric, infinite, constant or collinear, the
            inputs cannot be aligned, or too few rows are complete.
        TypeError: An argument is of the wrong kind.
    """
    lags, x_lag = whole_number(lags, "lags", 0), whole_number(x_lag, "x_lag", 0)
    if isinstance(data, str) and hasattr(y, "columns"):
        raise TypeError("The frame comes third: pass y, x, data, as in ('stocks', 'oil', data).")
    if isinstance(y, str) and "~" in y and hasattr(x, "columns") and data is None:
        raise TypeError(f"This estimator takes no formula such as {y!r}. Pass y, x and data.")
    table = as_table(data)
    outcome = numeric_column(y, table, "y")
    regressors = [numeric_column(x, table, "x")]
    if y is x and not x_lag:
        raise ValueError(f"y and x are the same column, {outcome.name!r}.")
    default_names = (f"z{number}" for number in count(1))
    for argument, value in (("controls", controls), ("moderators", moderators)):
        regressors += covariate_columns(value, table, argument, len(outcome.values), default_names)
    rows = complete_rows(
        outcome,
        regressors,
        table,
        lags=lags,
        x_lag=x_lag,
        fixed_effects=fixed_effects,
        weights=weights,
        cluster=cluster,
        unit=unit,
        time=time,
        in_time=in_time,
    )

    terms, moderator_terms = rows.terms("x", "lags", "controls"), rows.terms("moderators")
    n_terms = 1 + len(terms) + 2 * len(moderator_terms)
    check_terms(n_terms, len(rows.y), "The lags, controls and moderators")
    sample = rows.sample(outcome.name, terms, moderator_terms, lags)
    check_distinct_names(sample.terms(degree=2))
    check_design([*terms, *moderator_terms])
    rows.check_effects([*terms, *moderator_terms])
    return sample.less_effects()
