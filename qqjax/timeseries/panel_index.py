"""The unit and the period of each row, from which all lags are computed."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from qqjax.timeseries.frequency import count_open_periods


@dataclass(frozen=True, eq=False)
class PanelIndex:
    """The unit and the period of each row. Rows are sorted by period, and then by unit.

    Attributes:
        period: Integers, (n,), which differ by more than 1 over a gap. Without `times` they count
            each unit's rows in the order given.
        unit: Codes from 0, (n,), or None for a single series.
        times: The rows' dates, years or other time labels; None if the rows are undated.
        unit_name: The name of the unit variable.
        time_name: The name of the time variable.
        lagged: Whether the model has lags, which makes the rows a time series.
        ordering_error: The error message for a lag, if the order of the rows is ambiguous.
        units: The label of each code of `unit`.
        frequency: A key of `FREQUENCIES`, or "" if `times` are not dates.
    """

    period: np.ndarray
    unit: np.ndarray | None = None
    times: pd.Index | None = None
    unit_name: str = ""
    time_name: str = ""
    lagged: bool = False
    ordering_error: str = field(default="", metadata={"saved": False})
    units: pd.Index | None = None
    frequency: str = ""

    @property
    def n_units(self) -> int:
        return 1 if self.unit is None else int(self.unit.max(initial=0)) + 1

    @cached_property
    def date(self) -> np.ndarray:
        """The periods as codes from 0, (n,), with the gaps closed."""
        return np.cumsum(np.diff(self.period, prepend=self.period[:1]) > 0)

    @property
    def n_dates(self) -> int:
        return int(self.date[-1]) + 1

    def find_lag_rows(self, steps: int = 1, observed: np.ndarray | None = None) -> np.ndarray:
        """Return the index of the row `steps` periods before each row, or −1 if there is none.

        Negative `steps` give leads. Daily and intraday periods are those of one series, whose rows
        with a value are marked by `observed`.
        """
        if self.ordering_error:
            raise ValueError(self.ordering_error)
        periods, rows = self.period, np.arange(len(self.period))
        unit_codes = np.zeros_like(rows) if self.unit is None else self.unit
        observed = np.ones(len(rows), bool) if observed is None else observed
        is_defined: np.ndarray | bool = True
        if self.frequency in ("D", "intraday") and (self.unit is not None or not observed.all()):
            periods = count_open_periods(self.times, self.frequency, unit_codes, observed)
            rows, is_defined = rows[observed], observed | (steps > 0)
        keys = periods * self.n_units + unit_codes
        targets, rows = keys - steps * self.n_units, rows[np.argsort(keys[rows], kind="stable")]
        matches = np.append(rows, -1)[np.searchsorted(keys[rows], targets)]
        return np.where(is_defined & (keys[matches] == targets), matches, -1)

    def lag(self, values: np.ndarray, steps: int = 1) -> np.ndarray:
        """Return each row's value of `steps` periods before, or NaN if there is none."""
        return np.append(values, np.nan)[self.find_lag_rows(steps, ~np.isnan(values))]

    def take(self, rows: np.ndarray | slice) -> "PanelIndex":
        """Return the index of `rows`, in their order. The periods of other rows become gaps."""
        used, unit = (np.empty(0), None) if self.unit is None else renumber_codes(self.unit[rows])
        return replace(
            self,
            period=self.period[rows],
            unit=unit if len(used) > 1 else None,
            units=self.units[used] if self.units is not None and len(used) > 1 else None,
            times=None if self.times is None else self.times[rows],
        )


def renumber_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `codes` in sorted order, and each row's index among them."""
    indices, used = pd.factorize(codes, sort=True)
    return used, indices
