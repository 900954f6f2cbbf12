"""What any fit must tell its user."""

from qqjax.inference.dependence import is_sorted, looks_like_levels
from qqjax.inputs.sample import Sample


def notes_on(sample: Sample) -> tuple[str, ...]:
    """Return the cautions that belong in a summary of any fit to this sample."""
    notes = []
    in_time = (
        sample.dated or sample.timeline.lagged or not any(map(is_sorted, (sample.y, sample.x)))
    )
    if (
        in_time
        and sample.timeline.unit is None
        and looks_like_levels(sample.y)
        and looks_like_levels(sample.x)
    ):
        notes.append(
            f"Both {sample.y_name} and {sample.x_name} look like trending levels or unit roots, "
            "so the surface may be spurious. Fit returns or differences instead."
        )
    if sample.effects and sample.lags and (rows := len(sample.y) / sample.effects.n_levels) < 30:
        notes.append(
            f"With fixed effects and about {rows:.0f} rows in each level, the coefficient on a lag "
            f"of {sample.y_name} is too low by about {1 / rows:.2f} or more, and a regressor that "
            "is correlated with that lag shares some of the bias."
        )
    return tuple(notes)
