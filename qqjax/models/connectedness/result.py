"""Spillovers at quantiles, beside what independent series would show."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.inference.estimates import exceedance
from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.options import check_kind, choice, suggest_keywords
from qqjax.output.axes import Axes, format_element_labels
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.curves import ZERO_LINE, time_axis
from qqjax.output.plots.grid import Grid, heatmaps, quantile_ticks, rising
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import PALETTE, WIDE_PANEL, Canvas, Spec, dashed, line
from qqjax.output.relabel import Labels
from qqjax.output.result import Exhibit, Result
from qqjax.output.summary import Section, Summary, p_text, statistic_text
from qqjax.output.tables import PaperTable, level_labels, long_frame

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_APART = "If independent"


def totals(shares: np.ndarray) -> np.ndarray:
    """Return the sum of the (..., k, k) shares off the diagonal, over k − 1."""
    return (shares.sum(axis=(-2, -1)) - np.trace(shares, 0, -2, -1)) / (shares.shape[-1] - 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Spillovers(Result):
    """What both kinds of connectedness hold. Their cells are quantiles, or pairs (θ, τ).

    Attributes:
        names: The k series.
        dates: The last date of each window, (W,).
        shares: Of the forecast error of each series, in percent; (W, cells..., to, from).
        shifted_totals: The totals when the series are shifted apart, (shifts, cells...).
        lags: Of the vector autoregression.
        horizon: Of the forecast.
        window: The regression rows in a window.
        seed: Of the shifts.
    """

    names: tuple[str, ...]
    dates: pd.Index
    shares: np.ndarray
    shifted_totals: np.ndarray
    lags: int
    horizon: int
    window: int
    seed: int

    @property
    def total(self) -> np.ndarray:
        """The total connectedness, from 0 to about 100; (W, cells...)."""
        return totals(self.shares)

    @property
    def total_if_independent(self) -> np.ndarray:
        """The mean total of the same series when they are shifted apart, in the shape of `total`.

        The residuals of a tail quantile are not centred, so this is far from 0 there.
        """
        return np.broadcast_to(_mean(self.shifted_totals), self.shares.shape[:-2])

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, for each total's excess over `total_if_independent`."""
        centre = _mean(self.shifted_totals)
        excess, apart = np.abs(self.total - centre), np.abs(self.shifted_totals - centre)
        # A shift that could not be fitted counts against the excess.
        return exceedance(np.nan_to_num(apart[:, None], nan=np.inf), excess) + 0 * excess

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the mean total's excess over that of independent series, in each cell."""
        columns = {"estimate": _mean(self.total) - self.total_if_independent[0]}
        if significance and not self._rolling:
            columns["p_value"] = self.p_value[0]
        cell_axes = {name: own for name, own in self.axes.items() if name.endswith("quantile")}
        return KeyEstimates(
            "Total connectedness in excess of independent series",
            format_element_labels(cell_axes),
            stack_key_columns(columns),
            significance and "pointwise",
        )

    def options(self) -> dict[str, object]:
        own = {name: getattr(self, name) for name in ("lags", "horizon", "window", "seed")}
        return {"series": ", ".join(self.names), "n_shifts": len(self.shifted_totals)} | own

    @property
    def _nets(self) -> np.ndarray:
        """What each series gives less what it takes, (W, cells..., k)."""
        return self.shares.sum(axis=-2) - self.shares.sum(axis=-1)

    @property
    def _rolling(self) -> bool:
        return len(self.dates) > 1

    @property
    def _over_windows(self) -> str:
        return f"Means over {len(self.dates):,} windows of {self.window:,} rows." * self._rolling

    def _frame(
        self, labels: dict[str, Any], figures: dict[str, Any], depth: int = 0
    ) -> pd.DataFrame:
        """Return a tidy table. The figures have `depth` more axes than `total`."""
        own = {n: getattr(self, n) for n in ("total", "total_if_independent", "p_value")}
        own = {name: value[..., *[None] * depth] for name, value in own.items()}
        numbers = np.arange(len(self.dates)).reshape(-1, *[1] * (own["total"].ndim - 1))
        table = long_frame({"date": numbers} | labels | figures | own)
        return table.assign(date=self.dates[table.date])

    def _summary(self, title: str, cells: list[str], nets: dict[str, np.ndarray]) -> Summary:
        last = f"to {label_text(self.dates[-1])}"
        rows = f"{self.window:,} rows, {last}"
        model = f"{self.lags} lag{'s' * (self.lags > 1)}, horizon {self.horizon}"
        extent = (
            ("Windows", f"{len(self.dates):,} of {rows}")
            if self._rolling
            else ("Observations", rows)
        )
        total, apart = _mean(self.total).ravel(), self.total_if_independent[0].ravel()
        tests = [*map(p_text, self.p_value[0].ravel())]
        if self._rolling and len(self.shifted_totals):
            tests = [f"{share:.0%}" for share in (self.p_value < 0.05).mean(axis=0).ravel()]
        figures = total, apart, total - apart, *(_mean(net).ravel() for net in nets.values())
        texts = [[*map(statistic_text, own)] for own in figures]
        test = "windows with p < 0.05" if self._rolling else "p-value"
        columns = "quantile", "total", "if independent", "excess", test, *nets
        table = Section(
            self._over_windows[:-1],
            [*zip(cells, *texts[:3], tests, *texts[3:], strict=True)],
            columns,
        )
        finding = ""
        if np.isfinite(total - apart).any():
            top, most = np.nanargmax(total), np.nanargmax(total - apart)
            finding = (
                f"The total is highest at {cells[top]}: {total[top]:.1f}, where independent series "
                f"would show {apart[top]:.1f}. Its excess over those is largest at {cells[most]}: "
                f"{total[most] - apart[most]:.1f}."
            )
        return Summary(title, (Section("", [extent, ("Model", model)]), table), self.notes, finding)

    def _methods(self, how: str) -> str:
        rows = f"{len(self.dates):,} rolling windows of " * self._rolling
        words = (
            f"We regress each of {listing(self.names)} on an intercept and {self.lags} "
            f"lag{'s' * (self.lags > 1)} of all, by exact quantile regression on {rows}"
            f"{self.window:,} observations, {how}. The shares are those of the generalised "
            f"decomposition of forecast errors at a horizon of {self.horizon} (Diebold and Yilmaz, "
            "2012), and the total is the sum of those between different series, over the number of "
            "series less one."
        )
        return words + bool(len(self.shifted_totals)) * (
            " As published, the residuals are not centred, which makes even independent series "
            "look connected in the tails. So we also give the mean total of "
            f"{len(self.shifted_totals)} refits with the series shifted apart round a circle, and "
            "a two-sided p-value for the excess."
        )

    def _over_time(self, title: str, cells: dict[str, Any]) -> Spec:
        """Draw the mean total of each of some sets of cells, each in its own panel."""
        caption = f"Windows of {self.window:,} rows, at their last date."
        canvas = Canvas(
            title, (640, 170), headings=[*cells], columns=1, gap=(0, 64), below=44, caption=caption
        )
        times, axis = time_axis(self.dates)
        for number, chosen in enumerate(cells.values()):
            total, apart = (
                a[:, chosen].mean(axis=1) for a in (self.total, self.total_if_independent)
            )
            traces = [dashed(times[[0, -1]], apart[:2], _APART), line(times, total, "Total")]
            canvas.add_traces(number, [trace | {"showlegend": number == 0} for trace in traces])
            canvas.add_panel(number, axis, {"title": {"text": "Total"}})
        canvas.add_legend()
        return canvas.spec


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Connectedness(_Spillovers):
    """What `quantile_connectedness` returns. `shares` is (windows, quantiles, to, from).

    Attributes:
        quantiles: The levels, (Q,).
    """

    quantiles: np.ndarray

    @property
    def net(self) -> np.ndarray:
        """What each series gives less what it takes, (W, Q, k)."""
        return self._nets

    @property
    def axes(self) -> Axes:
        series = {"to": self.names, "from": self.names}
        return {"date": self.dates.to_flat_index(), "quantile": self.quantiles} | series

    @property
    def results(self) -> pd.DataFrame:
        """A new table with a row for each window, quantile and pair. `net` is that of `from`."""
        names = np.array(self.names, object)
        labels = {"quantile": self.quantiles[:, None, None], "to": names[:, None], "from": names}
        return self._frame(labels, {"share": self.shares, "net": self.net[:, :, None]}, 2)

    def summary(self) -> Summary:
        nets = {f"net, {name}": self.net[..., place] for place, name in enumerate(self.names)}
        return self._summary(self._title, level_labels(self.quantiles), nets)

    def tables(self, significance: str | None) -> list[PaperTable]:
        """Return the spillover table of each quantile."""
        tables = []
        for place, label in enumerate(level_labels(self.quantiles)):
            shares = _mean(self.shares[:, place])
            given, taken = (shares.sum(axis) - np.diag(shares) for axis in (0, 1))
            apart, p_value = self.total_if_independent[0, place], self.p_value[0, place]
            note = "Percent of each row's forecast error that is due to each column. "
            note += f"The total is {totals(shares):.1f}"
            note += f"; independent series would show {apart:.1f}" * bool(apart == apart)
            note += f" (p = {p_value:.2f})" * bool(p_value == p_value and not self._rolling)
            footer = [
                (name, *(f"{v:z.3f}" for v in row), "")
                for name, row in (("To others", given), ("Net", given - taken))
            ]
            table = PaperTable(
                f"Spillovers at the quantile {label}",
                self.names,
                [*self.names, "From others"],
                np.column_stack([shares, taken]),
            )
            tables.append(
                table._replace(
                    footer=footer, note=f"{note}. {self._over_windows}".strip(), one_unit=True
                )
            )
        return tables

    def exhibits(self) -> list[Exhibit]:
        order, exhibits = np.argsort(self.quantiles), []
        levels, net = self.quantiles[order], _mean(self.net)[order]
        total = line(levels, _mean(self.total)[order], "Total")
        apart = dashed(levels, self.total_if_independent[0, order], _APART)
        nets = [
            line(levels, net[:, n], name, PALETTE[n % len(PALETTE)])
            for n, name in enumerate(self.names)
        ]
        for name, words, traces in (
            ("total", "Total connectedness, beside that of independent series.", [apart, total]),
            ("net", "What each series gives to the others, less what it takes.", nets[::-1]),
        ):
            canvas = Canvas(self._title, WIDE_PANEL, caption=self._over_windows)
            canvas.add_traces(0, traces)
            across = {"title": {"text": "Quantile"}} | quantile_ticks(levels, canvas.panel[0])
            canvas.add_panel(0, across, {"title": {"text": name.capitalize()}} | ZERO_LINE)
            canvas.add_legend()
            exhibits.append(Exhibit(name, words, canvas.spec))
        if self._rolling:
            shown = np.unique(np.quantile(levels, [0, 0.5, 1], method="nearest"))
            cells = {f"Quantile {level:.4g}": self.quantiles == level for level in shown}
            exhibits.append(
                Exhibit("time", "The total over time.", self._over_time(self._title, cells))
            )
        return exhibits

    def methods(self) -> str:
        levels = listing(level_labels(self.quantiles), limit=20)
        return self._methods(
            f"with all at each of the quantiles {levels} (Ando, Greenwood-Nimmo and Shin, 2022)"
        )

    @property
    def _title(self) -> str:
        return f"Quantile connectedness of {listing(self.names, limit=6)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QQConnectedness(_Spillovers):
    """What `qq_connectedness` returns. `total` and `net` are (windows, Θ, T).

    Attributes:
        y_quantiles: The levels θ, (Θ,).
        x_quantiles: The levels τ, (T,).
    """

    y_quantiles: np.ndarray
    x_quantiles: np.ndarray

    @property
    def net(self) -> np.ndarray:
        """What y gives to x, less what it takes."""
        return self._nets[..., 0]

    @property
    def axes(self) -> Axes:
        cells = {"y_quantile": self.y_quantiles, "x_quantile": self.x_quantiles}
        return {"date": self.dates.to_flat_index()} | cells

    @property
    def results(self) -> pd.DataFrame:
        """A new table with a row for each window and cell."""
        labels = {"y_quantile": self.y_quantiles[:, None], "x_quantile": self.x_quantiles}
        return self._frame(labels, {"net": self.net})

    def summary(self) -> Summary:
        y, x = level_labels(self.y_quantiles), level_labels(self.x_quantiles)
        cells = [f"({theta}, {tau})" for theta in y for tau in x]
        return self._summary(self._title, cells, {f"net, {self.names[0]}": self.net})

    def tables(self, significance: str | None) -> list[PaperTable]:
        note = f"θ is the quantile of {self.names[0]} and τ that of {self.names[1]}. "
        note += self._over_windows
        labels = level_labels(self.y_quantiles), level_labels(self.x_quantiles)
        tables = {
            name: PaperTable(title, *labels, values, None, None, "θ", "τ", (), note.strip(), True)
            for name, (title, values) in self._surfaces().items()
        }
        if significance and "excess" in tables and not self._rolling:
            key = "* p < 0.1, ** p < 0.05, *** p < 0.01, pointwise."
            tables["excess"] = tables["excess"]._replace(p_values=self.p_value[0], note=note + key)
        return [*tables.values()]

    def exhibits(self) -> list[Exhibit]:
        grids = {name: self._grid(*own) for name, own in self._surfaces().items()}
        both = [grids["total"]._replace(title=self._title, quantity="Total")]
        headings = ["As published", _APART] * ("excess" in grids)
        both += [both[0]._replace(**self._cells(self.total_if_independent[0]))] * bool(headings)
        total = heatmaps(both, headings=headings, caption=self._over_windows).spec
        exhibits = [Exhibit("total", "Total connectedness in each cell.", total)]
        for name, grid in [*grids.items()][1:]:
            spec = heatmaps(
                [grid._replace(quantity=name.capitalize())], caption=self._over_windows
            ).spec
            exhibits.append(Exhibit(name, f"{grid.title}.", spec))
        theta, tau = self.y_quantiles[:, None], self.x_quantiles
        diagonals = {
            "Directly related (θ = τ)": np.isclose(theta, tau),
            "Reversely related (θ = 1 − τ)": np.isclose(theta, 1 - tau),
        }
        if self._rolling and (cells := {k: own for k, own in diagonals.items() if own.any()}):
            words = "The mean total on each diagonal of the grid, over time."
            exhibits.append(Exhibit("time", words, self._over_time(self._title, cells)))
        return exhibits

    def methods(self) -> str:
        y, x = self.names
        return self._methods(
            f"with {y} at each quantile θ and {x} at each τ (Gabauer and Stenfors, 2024)"
        )

    @property
    def _title(self) -> str:
        return f"Quantile-on-quantile connectedness of {listing(self.names)}"

    def _surfaces(self) -> dict[str, tuple[str, np.ndarray]]:
        total, (y, x) = _mean(self.total), self.names
        surfaces = {
            "total": (f"Total connectedness of {y} and {x}", total),
            "net": (
                f"Net connectedness: what {y} gives to {x}, less what it takes",
                _mean(self.net),
            ),
        }
        excess = (
            "Total connectedness, less that of independent series",
            total - self.total_if_independent[0],
        )
        return surfaces | ({"excess": excess} if len(self.shifted_totals) else {})

    def _cells(self, values: np.ndarray) -> dict[str, Any]:
        values = values[rising(self.y_quantiles, self.x_quantiles)]
        return {"values": values, "hover": np.char.mod("<b>%.2f</b>", values)}

    def _grid(self, title: str, values: np.ndarray) -> Grid:
        levels = np.sort(self.y_quantiles), np.sort(self.x_quantiles)
        own = self._cells(values)
        return Grid(own["values"], own["hover"], *levels, self.names[0], self.names[1], "", title)


@suggest_keywords
def plot_connectedness(
    result: Connectedness | QQConnectedness,
    type: str = "total",
    *,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw the spillovers over the quantiles, or over time.

    Args:
        result: The result of `quantile_connectedness` or `qq_connectedness`.
        type: "total", beside that of independent series; "net"; for a grid, the "excess" over
            independent series; or for rolling windows, "time".
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(result, _Spillovers, "quantile_connectedness or qq_connectedness")

    def spec(named: _Spillovers) -> Spec:
        specs = {shown.name: shown.spec for shown in named.exhibits()}
        return specs[choice(type, "type", tuple(specs))]

    return drawn(spec, result, labels=labels, width=width)


def _mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis of the values that are not NaN."""
    count = np.isfinite(values).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)
