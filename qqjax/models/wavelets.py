"""Series split into bands of frequency, and a surface for each scale."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from qqjax.fitting.cautions import notes_on
from qqjax.inference.freedom import MIN_CLUSTERS
from qqjax.inputs.align import align
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.covariates import covariate_columns
from qqjax.inputs.messages import listing
from qqjax.inputs.options import choice, suggest_keywords, whole_number
from qqjax.inputs.series import unbroken
from qqjax.inputs.table import as_table
from qqjax.models.groups.result import GroupResults
from qqjax.models.groups.runner import attempt_fit, collect_outcomes
from qqjax.models.surface.regression import qq_regression
from qqjax.models.surface.result import QQResult

_BLOCKS = 2  # in a block of the bootstrap, of the band's level 2^j
_REFUSED = {
    "lags": "a band looks ahead, so its past holds its future",
    "x_lag": "a band looks ahead, so its past holds its future",
    "moderators": "they have no meaning within a band",
    "fixed_effects": "the rows are one series",
    "cluster": "the rows are one series",
    "weights": "a band mixes neighbouring rows",
}


@suggest_keywords
def wavelet_bands(
    series: Any, levels: int = 5, wavelet: str = "la8", *, data: Any = None, time: Any = None
) -> pd.DataFrame:
    """Split a series into details D1, ..., DJ and a smooth SJ, which add up to it.

    This is the multiresolution analysis of the maximal-overlap discrete wavelet transform, with
    the series reflected at its ends (Percival and Walden 2000). Dj holds the swings of 2^j to
    2^(j + 1) periods. Each value depends on later rows as well as on earlier ones.

    Args:
        series: An array, a Series or the name of a column of `data`; of any length, without gaps.
        levels: The number J of details.
        wavelet: "haar", or "d" or "la" and an even length up to 20, such as "d4". The two families
            differ only in phase, so they give the same bands.
        data: A pandas or polars frame.
        time: As in `qq_regression`.

    Returns:
        A frame in time order, without any missing values at the ends of the series.
    """
    table = as_table(data)
    aligned = align([numeric_column(series, table, "series")], table, time=time, lagged=True)
    [values], index = unbroken(aligned, "A wavelet transform")
    bands = _bands(values, levels, wavelet)
    return pd.DataFrame(bands.T, index, _names(len(bands) - 1))


def qq_by_scale(
    y: Any,
    x: Any,
    data: Any = None,
    levels: int = 5,
    *,
    bands: Any = None,
    wavelet: str = "la8",
    controls: Any = None,
    unit: Any = None,
    time: Any = None,
    verbose: bool | str = "auto",
    **options: Any,
) -> GroupResults:
    """Fit a surface to each band of y on the same band of x: the short, medium and long run.

    A band is strongly autocorrelated, so its bootstrap draws blocks of twice the 2^j of its
    coarsest level. One that holds fewer than five such blocks gets estimates only.

    Args:
        y: The outcome: an array, a Series, or the name of a column of `data`.
        x: The regressor, in the same forms.
        data: A pandas or polars frame.
        levels: The number of details.
        bands: A dict from each surface's name to its parts, as in {"fast": ["D1"]}, or a list of
            parts. By default short (D1 + D2), medium (D3 + D4) and long (the other details).
        wavelet: The filter (la8), as in `wavelet_bands`.
        controls: Numeric columns, which are split into bands too.
        unit: As in `qq_regression`, but the rows must be those of one unit.
        time: As in `qq_regression`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
        **options: Other arguments of `qq_regression`, such as the quantiles and `n_boot`.

    Returns:
        What `qq_by_group` returns, under the names of the bands.
    """
    for name, reason in _REFUSED.items():
        if (value := options.get(name)) is not None and not (np.isscalar(value) and value == 0):
            raise ValueError(f"qq_by_scale takes no {name}=: {reason}.")
    table = as_table(data)
    columns = [numeric_column(y, table, "y"), numeric_column(x, table, "x")]
    unnamed = (f"z{number}" for number in range(1, 999))
    columns += covariate_columns(controls, table, "controls", len(columns[0].values), unnamed)
    if any(column.encode or column.formula for column in columns):
        raise ValueError("The controls of qq_by_scale must be columns of numbers, with no formula.")
    aligned = align(columns, table, unit=unit, time=time, lagged=True)
    values, index = unbroken(aligned, "A wavelet transform")
    parts = np.array([_bands(row, levels, wavelet) for row in values])
    names, calls, notes = _names(parts.shape[1] - 1), {}, []
    chosen = _chosen(bands, names)
    for label, own in chosen.items():
        places = [names.index(name) for name in own]
        sums = zip(columns, parts[:, places].sum(axis=1), strict=True)
        outcome, regressor, *others = (pd.Series(s, index, name=c.name) for c, s in sums)
        length = max(_BLOCKS * 2 ** (max(places) + 1), round(1.5 * len(index) ** (1 / 3)))
        draws: dict[str, Any] = {"bootstrap": "block", "block_length": length}
        if options.get("bootstrap", "auto") != "auto" or options.get("block_length"):
            draws = {}
        elif len(index) < MIN_CLUSTERS * length or names[-1] in own:
            draws = {"n_boot": 0}
            cause = (
                "it holds the trend"
                if names[-1] in own
                else f"errors need {MIN_CLUSTERS * length:,} rows"
            )
            notes.append(f"The band {label!r} has estimates only, since {cause}.")
        calls[label] = options | draws | {"y": outcome, "x": regressor, "controls": others or None}
    words = listing([f"{label} ({' + '.join(own)})" for label, own in chosen.items()])
    design = (
        "We split each series by the multiresolution analysis of the maximal-overlap discrete "
        f"wavelet transform (Percival and Walden, 2000), with the {wavelet} filter, {levels} "
        f"levels and reflection at the ends, into the bands {words}. The bootstrap's blocks are "
        "long enough for each band's own swings."
    )
    outcomes = ((k, attempt_fit(qq_regression, **call, verbose=False)) for k, call in calls.items())
    fields = collect_outcomes(outcomes, dict.fromkeys(calls, len(index)), verbose, tuple(notes))
    fits = GroupResults(**fields, by=("scale",), design=design)
    # A coarse detail is as smooth as a trend, but has none.
    return replace(fits, fits={label: _without_trend_note(fit) for label, fit in fits.items()})


def _without_trend_note(fit: QQResult) -> QQResult:
    general = notes_on(fit.sample) if fit.sample else ()
    return replace(fit, notes=tuple(note for note in fit.notes if note not in general))


def _names(levels: int) -> list[str]:
    return [*(f"D{level}" for level in range(1, levels + 1)), f"S{levels}"]


def _chosen(bands: Any, names: list[str]) -> dict[Any, list[str]]:
    if bands is None:
        details = names[:-1]
        bands = {"short": details[:2], "medium": details[2:4], "long": details[4:]}
        return {label: own for label, own in bands.items() if own}
    if not isinstance(bands, Mapping):
        bands = {own: own for own in ([bands] if isinstance(bands, str) else bands)}
    parts = {k: own.split("+") if isinstance(own, str) else [*own] for k, own in bands.items()}
    if not parts or not all(parts.values()):
        raise ValueError(f"bands must give each surface some of {listing(names)}.")
    return {
        k: [*dict.fromkeys(choice(p, "Each part of bands", names) for p in own)]
        for k, own in parts.items()
    }


def _bands(values: np.ndarray, levels: int, wavelet: str) -> np.ndarray:
    """Return the (J + 1, n) details and smooth.

    A band is the series under a filter and its mirror image, so only the squared gain matters. For
    Daubechies' scaling filter of length 2m that is cos²ᵐ(πf)·Σ_{l<m} C(m − 1 + l, l)·sin²ˡ(πf).
    """
    lengths = range(2, 21, 2)
    known = ["haar", *(f"d{n}" for n in lengths[1:]), *(f"la{n}" for n in lengths[3:])]
    if match := re.fullmatch(r"(db|sym)(\d+)", str(wavelet).lower()):
        family, length = "d" if match[1] == "db" or int(match[2]) < 4 else "la", 2 * int(match[2])
        raise ValueError(
            f"wavelet={wavelet!r} counts half the filter's length, as PyWavelets and MATLAB do. "
            f"Pass {'haar' if length == 2 else f'{family}{length}'!r}; the longest filter is 20."
        )
    half = int(re.sub(r"\D", "", choice(wavelet, "wavelet", known)) or 2) // 2
    levels, most = whole_number(levels, "levels", 1), len(values).bit_length() - 1
    if levels > most:
        raise ValueError(
            f"levels={levels} needs {2**levels:,} rows. These {len(values):,} allow {most}."
        )
    frequencies = np.fft.rfftfreq(2 * len(values))
    sines = np.sin(np.pi * frequencies * 2.0 ** np.arange(levels)[:, None]) ** 2
    low = (1 - sines) ** half * sum(comb(half - 1 + n, n) * sines**n for n in range(half))
    smooths = np.vstack([np.ones_like(frequencies), np.cumprod(low, axis=0)])
    gains = np.vstack([-np.diff(smooths, axis=0), smooths[-1]])
    return np.fft.irfft(gains * np.fft.rfft(np.append(values, values[::-1])))[:, : len(values)]
