"""Several fits as one job: with one back end, one progress bar and one warning."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from qqjax.engine.choice import study
from qqjax.engine.workers import progress
from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.options import check_verbose
from qqjax.inputs.user_warnings import capture_warnings, emit_warning


class FitOutcome(NamedTuple):
    """What one fit returned and its warnings; or None and its error message."""

    result: Any
    message: str


def attempt_fit(function: Callable, *args: Any, **options: Any) -> FitOutcome:
    """Call a function, and capture its warnings or its `ValueError`."""
    try:
        with capture_warnings() as messages:
            result = function(*args, **options)
    except ValueError as error:
        return FitOutcome(None, str(error))
    return FitOutcome(result, " ".join(messages).strip())


def collect_outcomes(
    outcomes: Iterable[tuple[Hashable, FitOutcome]],
    row_counts: Mapping[Hashable, int],
    verbose: bool | str,
    notes: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Run a lazy sequence of fits, and return the `fits`, `skipped` and `notes` of a collection.

    Args:
        outcomes: Each fit's label and outcome, in any order.
        row_counts: The size of each fit, by label, in the order of the collection.
        verbose: Whether to show a progress bar.
        notes: Sentences for the warning and the summary.
    """
    check_verbose(verbose)
    finished = {}
    with progress(len(row_counts), "Fits", verbose) as advance, study(list(row_counts.values())):
        for label, outcome in outcomes:
            finished[label] = outcome
            advance()
    ordered = [(label, *finished[label]) for label in row_counts]
    fits = {label: result for label, result, _ in ordered if result is not None}
    skipped = {label: message for label, result, message in ordered if result is None}
    if not fits:
        label, reason = next(iter(skipped.items()))
        raise ValueError(f"No group could be fitted. {label_text(label)}: {reason}")
    sentences = _summarize_messages("Skipped", skipped)
    sentences += _summarize_messages("Take care with", {k: finished[k].message for k in fits})
    emit_warning(" ".join([*notes, *sentences]))
    return {"fits": fits, "skipped": skipped, "notes": notes}


def _summarize_messages(opening: str, messages: dict[Hashable, str]) -> list[str]:
    """Name the fits that have a message, and give the first one's."""
    named = {label_text(label): message for label, message in messages.items() if message}
    return [f"{opening} {listing([*named])}. In {name}: {named[name]}" for name in [*named][:1]]
