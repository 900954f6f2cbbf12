"""The schema of a saved result: the class and field names that a file may hold.

The names in this table are part of the format and never change. The Python names may:

- A class that is renamed or moved keeps its key, and gets a new `import_path`.
- A renamed field is written `saved_name=attribute_name`.
- A removed field is written `saved_name=`, and is ignored when a file is read.
- A new field is appended, and needs a default for the files that lack it.
- If a field changes its meaning, `migrate` converts the values of older files.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class RecordSchema:
    """The saved form of one dataclass.

    Attributes:
        import_path: "module:Class", imported only when a file holds such a record.
        field_names: The saved field names, separated by spaces.
        migrate: Maps the constructor's keyword arguments, as read from a file, to current ones.
    """

    import_path: str
    field_names: str
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict

    @cached_property
    def attribute_names(self) -> dict[str, str]:
        """The attribute for each saved field name; "" for a removed field."""
        entries = (entry.split("=") for entry in self.field_names.split())
        return {entry[0]: entry[-1] for entry in entries}


_INFERRED = "notes estimates settings"
_COLLECTION = "notes fits by skipped"
_SPILLOVERS = "notes names dates shares shifted_totals lags horizon window seed"
_ESTIMATES = "value draws degrees_of_freedom withheld"

SCHEMAS = {
    "BandwidthSensitivity": RecordSchema("qqjax:BandwidthSensitivity", "notes fits held_out_loss"),
    "Causality": RecordSchema(
        "qqjax:Causality",
        "notes quantiles statistics p_values adjusted critical sample lags moment n_boot seed "
        "settings",
    ),
    "Comparison": RecordSchema(
        "qqjax:Comparison", f"{_INFERRED} regression limits winsorized_y estimators"
    ),
    "Connectedness": RecordSchema("qqjax:Connectedness", f"{_SPILLOVERS} quantiles"),
    "CrossQuantilogram": RecordSchema(
        "qqjax:CrossQuantilogram",
        f"{_INFERRED} lags y_quantiles x_quantiles n_pairs y_name x_name",
    ),
    "Description": RecordSchema("qqjax:Description", "notes names statistics shapes"),
    "Effects": RecordSchema("qqjax.inputs.effects:Effects", "names codes"),
    "Estimates": RecordSchema("qqjax.inference.estimates:Estimates", _ESTIMATES),
    "GroupResults": RecordSchema("qqjax:GroupResults", f"{_COLLECTION} design"),
    "ModelResults": RecordSchema("qqjax:ModelResults", f"{_COLLECTION} design fits_as_columns"),
    "PercentileEstimates": RecordSchema(
        "qqjax.inference.estimates:PercentileEstimates", _ESTIMATES
    ),
    "QQConnectedness": RecordSchema(
        "qqjax:QQConnectedness", f"{_SPILLOVERS} y_quantiles x_quantiles"
    ),
    "QQResult": RecordSchema(
        "qqjax:QQResult",
        "notes settings params draws terms status r_squared degrees_of_freedom smoothing_width "
        "y_quantiles x_quantiles x_values n_effective n_obs y_name x_name sample focus "
        "term_freedom term_reasons derived scope derivation x_minimum covariate_means",
    ),
    "QuantileResult": RecordSchema(
        "qqjax:QuantileResult", f"{_INFERRED} regression quantiles r_squared status se"
    ),
    "Regression": RecordSchema("qqjax.inputs.regression:Regression", "sample"),
    "RollingResults": RecordSchema(
        "qqjax:RollingResults",
        "notes dates bounds params status fits sample settings window n_boot",
    ),
    "Sample": RecordSchema(
        "qqjax.inputs.sample:Sample",
        "y x controls moderators weights cluster index timeline y_name x_name control_names "
        "moderator_names lags dropped has_intercept has_x clusters effects n_curved",
    ),
    "Settings": RecordSchema(
        "qqjax:Settings",
        "method degree bandwidth bandwidth_rule smoothing min_obs bootstrap bootstrap_reason "
        "block_length seed backend block_from_data draw_method linearized_count refitted_count",
    ),
    "Timeline": RecordSchema(
        "qqjax.timeseries.panel_index:PanelIndex",
        "period unit times unit_name time_name lagged units frequency",
    ),
    "Validation": RecordSchema(
        "qqjax:Validation", f"{_INFERRED} y_quantiles n_cells y_name x_name term"
    ),
    "Validations": RecordSchema("qqjax:Validations", _COLLECTION),
    "WinsorizedResult": RecordSchema(
        "qqjax:WinsorizedResult", f"{_INFERRED} regression limits winsorized_y"
    ),
}

# Subclasses of `Result` by "module:Class". A file may name one, but never causes its import.
_RESULT_CLASSES: dict[str, type] = {}


def register_result_class(result_class: type) -> None:
    """Let a result class that is defined outside this package be saved and loaded."""
    _RESULT_CLASSES[_get_import_path(result_class)] = result_class


def list_saved_attributes(record_class: Any) -> list[str]:
    """Return the names of a dataclass's fields, except those marked `metadata={"saved": False}`."""
    return [f.name for f in fields(record_class) if f.init and f.metadata.get("saved", True)]


def encode_record(record: Any) -> tuple[str, dict[str, Any]]:
    """Return the saved class name of a dataclass instance, and its values by saved field name."""
    record_class = type(record)
    class_name = _find_saved_class_name(record_class)
    attribute_names = SCHEMAS[class_name].attribute_names if class_name in SCHEMAS else {}
    saved_names = {attribute: saved for saved, attribute in attribute_names.items()}
    attributes = list_saved_attributes(record_class)
    return class_name, {saved_names.get(name, name): getattr(record, name) for name in attributes}


def decode_record(class_name: str, values: dict[str, Any]) -> Any:
    """Return the instance that a saved class name and its values by saved field name describe."""
    if class_name in _RESULT_CLASSES:
        return _RESULT_CLASSES[class_name](**values)
    if class_name not in SCHEMAS:
        raise ValueError(
            f"it holds the unknown class {class_name!r}; import the module that defines it, "
            "or upgrade qqjax"
        )
    schema = SCHEMAS[class_name]
    arguments = {schema.attribute_names.get(name, name): value for name, value in values.items()}
    arguments.pop("", None)
    return resolve_name(schema.import_path)(**schema.migrate(arguments))


def _get_import_path(record_class: type) -> str:
    return f"{record_class.__module__}:{record_class.__qualname__}"


def _find_saved_class_name(record_class: type) -> str:
    for class_name, schema in SCHEMAS.items():
        # Comparing the names first avoids importing every model.
        is_candidate = schema.import_path.endswith(f":{record_class.__name__}")
        if is_candidate and resolve_name(schema.import_path) is record_class:
            return class_name
    if (import_path := _get_import_path(record_class)) not in _RESULT_CLASSES:
        raise TypeError(f"{import_path} cannot be saved: it is not a Result and has no schema.")
    return import_path
