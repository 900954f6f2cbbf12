"""A surface for each window of a time series or a panel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement, study
from qqjax.engine.many import estimate_each
from qqjax.engine.workers import progress
from qqjax.fitting.bootstrap import BootstrapRequest, check_bootstrap
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.jobs import as_data, check_settings, surface_job
from qqjax.inference.hypotheses import Span, region_mask
from qqjax.inputs.limits import check_memory
from qqjax.inputs.messages import label_text
from qqjax.inputs.options import check_kind, quantile_grid, suggest_keywords, whole_number
from qqjax.inputs.prepare import prepare_sample
from qqjax.inputs.sample import Sample
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.surface.cells import region_masks
from qqjax.models.surface.heatmap import heatmap_spec
from qqjax.models.surface.result import QQResult
from qqjax.models.surface.steps import fit_alone
from qqjax.models.surface.tables import starred_regions
from qqjax.output.axes import Axes
from qqjax.output.key_estimates import KeyEstimates
from qqjax.output.plots.curves import ZERO_LINE, time_axis
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import WIDE_PANEL, Canvas, Spec, band, line
from qqjax.output.relabel import Labels
from qqjax.output.result import Exhibit, Result
from qqjax.output.settings import Settings, rows_words
from qqjax.output.summary import Section, Summary, figure_texts
from qqjax.output.tables import PaperTable, long_frame
from qqjax.solver.columns import LONG, Tuning
from qqjax.solver.design import Model
from qqjax.solver.rows import Data
from qqjax.solver.weights import default_bandwidth
from qqjax.status import STATUS_NAMES

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Region = tuple[Span, Span]
_FRESH = 0.25  # the share of new dates from one bootstrapped window to the next
_MOST_DRAWN = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RollingResults(Result, Mapping[Any, QQResult]):
    """What `qq_rolling` returns: a read-only dict from each window's last date to its `QQResult`.

    Every window has its estimates. Those in `fits` have draws too, and any other is bootstrapped
    when it is looked up.

    Attributes:
        dates: The last date of each window, (W,).
        bounds: The first row of each and the one past its last, (W, 2).
        params: Every term's estimate, (W, Θ, T, p).
        status: Each cell's outcome, as a code of `core.Status`; (W, Θ, T).
        fits: The results of evenly spaced windows, by their number.
        sample: The rows of all windows.
        settings: The options, as they were given.
        window: How many dates a window holds.
    """

    dates: pd.Index
    bounds: np.ndarray
    params: np.ndarray
    status: np.ndarray
    fits: dict[int, QQResult]
    sample: Sample
    settings: Settings
    window: int
    n_boot: int

    def __getitem__(self, date: Any) -> QQResult:
        places = np.atleast_1d(np.arange(len(self))[self.dates.get_loc(date)])
        if len(places) != 1:
            raise KeyError(f"{len(places)} windows end in {date!r}. Name one of `dates`.")
        if (number := int(places[0])) in self.fits:
            return self.fits[number]
        rows = self.sample.take(slice(*self.bounds[number]))
        placement = Placement.of(self.settings.backend, None, False)
        request = BootstrapRequest.repeating(self.settings, self.n_boot)
        return fit_alone(QQResult, placement, rows, self._grids, self.settings, request)

    def __contains__(self, date: Any) -> bool:
        return date in self.dates

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dates)

    def __len__(self) -> int:
        return len(self.dates)

    @property
    def coefficient(self) -> np.ndarray:
        """The slopes, (W, Θ, T)."""
        return self.params[..., 1]

    @property
    def results(self) -> pd.DataFrame:
        """A new table with a row for each window and cell. Windows in `fits` have errors."""
        errors = np.full(self.status.shape, np.nan)
        errors[[*self.fits]] = [fit.std_error for fit in self.fits.values()]
        table = long_frame(
            {
                "date": np.arange(len(self))[:, None, None],
                "y_quantile": self._grids[0][:, None],
                "x_quantile": self._grids[1],
                "coefficient": self.coefficient,
                "std_error": errors,
                "status": np.array(STATUS_NAMES, object)[self.status],
            }
        )
        return table.assign(date=self.dates.to_flat_index()[table.date])

    @property
    def axes(self) -> Axes:
        return {"date": self.dates.to_flat_index(), **self._last.axes}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the mean slope in the first and the last of the windows in `fits`."""
        ends = [self.fits[min(self.fits)], self._last]
        return KeyEstimates(
            "Rolling quantile-on-quantile regression: mean slope",
            ["first window", "last window"],
            np.array([fit.extract_key_estimates(significance).values[0] for fit in ends]),
            significance,
            {"Windows": f"{len(self):,}"},
        )

    def path(self, region: Region = (None, None)) -> pd.DataFrame:
        """Return the mean slope over a cell or region in each window, as in `QQResult.average`.

        The windows in `fits` have its `std_error` and 95% interval, `lower` to `upper`.
        """
        cells = self.coefficient[:, region_mask(self._grids, region, "region")]
        table = pd.DataFrame({"estimate": pd.DataFrame(cells).mean(axis=1)})
        means = pd.DataFrame(
            [vars(fit.average(region)) for fit in self.fits.values()], [*self.fits]
        )
        for name in ("lower", "upper"):
            means[name] += table.estimate - means.estimate
        return table.join(means[["std_error", "lower", "upper"]]).set_axis(self.dates)

    def summary(self) -> Summary:
        path, ends = self.path(), " to ".join(map(label_text, self.dates[[0, -1]]))
        windows = f"{len(self):,} of {self.window:,} dates, ending from {ends}"
        overview = Section("", [("Observations", rows_words(self.sample)), ("Windows", windows)])
        rows = [
            (label_text(date), *figure_texts(row))
            for date, *row in path.iloc[[*self.fits]].itertuples()
        ]
        columns = "last date", "mean slope", "std. error", "95% from", "to"
        table = Section("The windows that were bootstrapped" * bool(self.n_boot), rows, columns)
        slopes = path.estimate
        finding = (
            f"The mean slope runs from {slopes.min():.3g}, in the window to "
            f"{label_text(slopes.idxmin())}, to {slopes.max():.3g}, in that to "
            f"{label_text(slopes.idxmax())}."
        )
        return Summary(self._title, (overview, table), self.notes, finding)

    def tables(self, significance: str | None) -> list[PaperTable]:
        regions = [
            starred_regions(fit, significance).query("y_region == 'all'")
            for fit in self.fits.values()
        ]
        values, errors, p_values = (
            np.array([own[n] for own in regions]) for n in ("estimate", "std_error", "stars")
        )
        table = PaperTable(
            f"{self._title}: mean slopes",
            [label_text(date) for date in self.dates[[*self.fits]]],
            [name.capitalize() for name in regions[0].x_region],
            values,
            errors,
            p_values,
        )
        note = f"Each window holds {self.window:,} dates. Bootstrap errors are in parentheses."
        note += " * p < 0.1, ** p < 0.05, *** p < 0.01, within a window." * bool(significance)
        spanner = f"quantiles of {self.sample.x_name}"
        return [table._replace(corner="Last date", spanner=spanner, note=note, one_unit=True)]

    def exhibits(self) -> list[Exhibit]:
        levels, exhibits = (
            self._grids[1],
            [Exhibit("mean", "The mean slope in each window.", _spec(self))],
        )
        thirds = {
            f"{x.capitalize()} third of {self.sample.x_name}": (None, (own.min(), own.max()))
            for (y, x), mask in region_masks(*self._grids).items()
            if y == "all" != x and len(own := levels[mask[0]])
        }
        if thirds:
            exhibits.append(
                Exhibit("regions", "The same, by the quantile of x.", _spec(self, thirds))
            )
        numbers = np.unique(np.quantile([*self.fits], [0, 0.5, 1], method="nearest"))
        some = {f"To {label_text(self.dates[n])}": self.fits[n] for n in numbers}
        return [*exhibits, Exhibit("windows", "The surfaces of some windows.", heatmap_spec(some))]

    def methods(self) -> str:
        return (
            f"We fit each of {len(self):,} rolling windows of {self.window:,} dates on its own "
            f"rows, with its own quantiles and bandwidth, and bootstrap {len(self.fits)} of them, "
            f"evenly spaced. The details for the last window follow. {self._last.methods()}"
        )

    def options(self) -> dict[str, object]:
        own = self._last.options() | {"block_length": self.settings.block_length}
        return {"window": self.window} | own

    @property
    def _last(self) -> QQResult:
        return self.fits[max(self.fits)]

    @property
    def _grids(self) -> tuple[np.ndarray, np.ndarray]:
        return self._last.y_quantiles, self._last.x_quantiles

    @property
    def _title(self) -> str:
        return f"Rolling regressions of {self.sample.y_name} on {self.sample.x_name}"


@suggest_keywords
def qq_rolling(
    y: Any,
    x: Any,
    data: Any,
    window: int,
    step: int = 1,
    *,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    method: str = "kernel",
    degree: int | None = None,
    bandwidth: float | str = "auto",
    smoothing: float | str = "auto",
    unit: Any = None,
    time: Any = None,
    lags: int = 0,
    x_lag: int = 0,
    controls: Any = None,
    moderators: Any = None,
    weights: Any = None,
    min_obs: float = 10,
    n_boot: int = 200,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> RollingResults:
    """Fit a surface to each window of the rows, as `qq_regression` would fit that window alone.

    All windows are solved in batches. Neighbouring windows have nearly the same errors, so draws
    are made only for windows about a quarter of their length apart, and for at most 40.

    Args:
        y: As in `qq_regression`, like the other arguments that are not listed here.
        data: A pandas or polars frame, or None if y and x hold the values.
        window: How many complete rows a window holds, or in a panel how many dates.
        step: How far each window lies from the one before. The last ends on the last row.
        bandwidth: A number or "auto".
        n_boot: The draws for each window that is bootstrapped (200).

    Warns:
        QQWarning: Once, if some cells have no estimate, or some windows' errors are withheld.
    """
    grids = quantile_grid(y_quantiles, "y_quantiles"), quantile_grid(x_quantiles, "x_quantiles")
    model, placement = Model.of(method, degree), Placement.of(backend, device, verbose)
    settings = check_settings(model, bandwidth, ("auto",), smoothing, min_obs)
    window, step = whole_number(window, "window", 2), whole_number(step, "step", 1)
    roles = {"weights": weights, "cluster": cluster, "unit": unit, "time": time}
    terms = {"lags": lags, "x_lag": x_lag, "controls": controls, "moderators": moderators}
    sample = prepare_sample(y, x, data, **terms, **roles, in_time=True)
    timeline = sample.timeline
    if window > timeline.n_dates:
        raise ValueError(f"window={window:,} is more than the {timeline.n_dates:,} complete dates.")
    stops = np.arange(timeline.n_dates, window - 1, -step)[::-1]
    bounds = np.searchsorted(timeline.date, np.column_stack([stops - window, stops]))

    def rows(number: int) -> Sample:
        return sample.take(slice(*bounds[number]))

    all_data = as_data(sample)

    def get_data_set(number: int) -> tuple[Data, Tuning]:
        first, stop = bounds[number].tolist()
        width = settings.bandwidth or default_bandwidth(stop - first)
        data = Data(*(array[..., first:stop] for array in all_data))
        return data, Tuning.of(width, settings.smoothing, settings.min_obs)

    longest = rows(int(np.diff(bounds).argmax()))
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, longest, draw_method)
    settings = replace(settings, draw_method=request.draw_method)
    count = min(int(np.ceil((stops[-1] - stops[0]) / (_FRESH * window))) + 1, _MOST_DRAWN)
    numbers = np.unique(np.linspace(len(stops) - 1, 0, count).round().astype(int)).tolist()
    n_cells, n_columns = map(len, grids)
    fit_count, term_count = len(stops) + count * request.n_boot, len(sample.terms(model.degree))
    check_memory(
        {"fits": fit_count, "cells": n_cells * n_columns, "terms": term_count},
        "Raise step, lower n_boot or use fewer quantiles.",
    )
    jobs = [surface_job(longest, settings, n_cells, n_columns * len(numbers), request.n_boot)]
    if jobs[0].exact or jobs[0].n_obs >= LONG:  # otherwise the windows are estimated on NumPy
        jobs.append(surface_job(longest, settings, n_cells, n_columns * len(stops), 0))
    engine = placement.engine(*jobs)
    params, status = estimate_each(get_data_set, len(stops), model, engine, grids)
    if np.isnan(params[..., 1]).all():
        raise ValueError(f"No cell could be fitted in any window of {window:,}. Use longer ones.")
    placement, fits = Placement(engine.name, device, False), {}
    with progress(len(numbers), "Bootstrap", verbose) as advance, study([len(longest.y)]):
        for number in numbers:
            fits[number] = fit_alone(QQResult, placement, rows(number), grids, settings, request)
            advance()
    lost = np.count_nonzero(np.isnan(params[..., 1]))
    notes = [f"{lost:,} of the {status.size:,} cells have no estimate; see `results`."] * bool(lost)
    notes += [
        f"In some windows: {words}" for words in {f.withheld: 0 for f in fits.values()} if words
    ]
    emit_warning(" ".join(notes))
    named = None if request.name == "auto" else request.name
    given = {"bootstrap": named, "block_length": request.block_length, "seed": request.seed}
    return RollingResults(
        dates=(sample.index if timeline.times is None else timeline.times)[bounds[:, 1] - 1],
        bounds=bounds,
        params=params,
        status=status.astype(np.int8),
        fits=fits,
        sample=sample,
        settings=replace(settings, **given, backend=engine.name),  # type: ignore[arg-type]
        window=window,
        n_boot=request.n_boot,
        notes=(*notes, *notes_on(sample)),
    )


@suggest_keywords
def plot_qq_rolling(
    rolling: RollingResults,
    region: Region | Mapping[str, Region] = (None, None),
    *,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw the slope of a cell or region over time, with its 95% band.

    Args:
        rolling: The result of `qq_rolling`.
        region: A pair (θ, τ) as in `QQResult.contrast`, or a dict from headings to such pairs.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(rolling, RollingResults, "qq_rolling")
    return drawn(_spec, rolling, region, labels=labels, width=width)


def _spec(rolling: RollingResults, region: Any = (None, None)) -> Spec:
    regions = region if isinstance(region, Mapping) else {"": region}
    paths = [rolling.path(own) for own in regions.values()]
    headings = [str(name) or _region_words(own) for name, own in regions.items()]
    caption = f"Windows of {rolling.window:,} dates, at their last."
    if any(path.std_error.notna().any() for path in paths):
        caption += " Shaded: 95% pointwise intervals"
        caption += (
            f", whose width is interpolated between {len(rolling.fits)} windows."
            if len(rolling.fits) < len(rolling)
            else "."
        )
    panel = (WIDE_PANEL[0] + 120, 300 if len(paths) == 1 else 170)
    canvas = Canvas(
        rolling._title, panel, headings=headings, columns=1, gap=(0, 64), caption=caption, below=44
    )
    times, axis = time_axis(rolling.dates)
    numbers = [*rolling.fits]
    for number, path in enumerate(paths):
        # A window whose errors are withheld leaves a gap on both of its sides.
        reach = np.interp(np.arange(len(path)), numbers, (path.upper - path.estimate).iloc[numbers])
        estimate = path.estimate.to_numpy()
        shade = band(times, estimate - reach, estimate + reach, "95% interval")
        canvas.add_traces(number, [shade, line(times, estimate, "Slope")])
        canvas.add_panel(number, axis, canvas.shared_axis(number, "Mean slope") | ZERO_LINE)
    return canvas.spec


def _region_words(region: Region) -> str:
    def words(letter: str, span: Any) -> str:
        levels = " to ".join(f"{level:g}" for level in np.atleast_1d(span if span else []))
        return f"{letter} = {levels}" if levels else f"all {letter}"

    return ", ".join(map(words, "θτ", region))
