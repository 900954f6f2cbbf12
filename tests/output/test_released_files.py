"""Files that a release saved open whole. Never regenerate `tests/data/saved_v2`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from qqjax import registry
from qqjax.output import schema
from qqjax.output.labels import unpack_index

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "data" / "saved_v2"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text("utf-8"))
DECIMAL = re.compile(r"\d+\.\d+")


def assert_node_was_loaded(node, loaded, archive):
    """Compare a node of a file's header with the loaded value, without the package's decoder."""
    match node:
        case {"object": [class_name, contents]}:
            record_schema = schema.SCHEMAS[class_name]
            assert type(loaded) is resolve_name(record_schema.import_path)
            for saved_name, child in contents.items():
                if attribute := record_schema.attribute_names[saved_name]:
                    assert_node_was_loaded(child, getattr(loaded, attribute), archive)
        case {"array": key} | {"texts": key}:
            np.testing.assert_array_equal(loaded, archive[key])
        case {"index": [description, {"dict": columns}]}:
            levels = {level: archive[column["array"]] for level, column in columns}
            pd.testing.assert_index_equal(loaded, unpack_index(description, levels))
        case {"dict": items}:
            for (_, child), value in zip(items, loaded.values(), strict=True):
                assert_node_was_loaded(child, value, archive)
        case {"tuple": items}:
            for child, value in zip(items, loaded, strict=True):
                assert_node_was_loaded(child, value, archive)
        case _:
            np.testing.assert_equal(loaded, node)


@pytest.mark.parametrize("name", EXPECTED)
def test_released_file_keeps_fields_results_summary_and_tables(name):
    path, expected = FIXTURE_DIRECTORY / f"{name}.npz", EXPECTED[name]
    result = qq.load(path)
    assert type(result) is getattr(qq, expected["class"])
    with np.load(path) as archive:
        assert_node_was_loaded(json.loads(archive["header"].tobytes())["result"], result, archive)

    results = result.results
    for column, values in expected["results"].items():
        np.testing.assert_allclose(results[column], values, 1e-6, 1e-9, err_msg=column)
    # The wording may change between releases. The numbers may not.
    assert set(DECIMAL.findall(expected["summary"])) <= set(DECIMAL.findall(str(result)))
    tables = [DECIMAL.findall(str(table.text(3)[0])) for table in result.tables("pointwise")]
    for table in expected["tables"]:
        assert DECIMAL.findall(str(table)) in tables
    assert result.methods()
    assert all(exhibit.spec["data"] for exhibit in result.exhibits())


def test_schema_covers_every_public_result_class():
    public = [registry.find(name) for name in registry.MODULES if name[0].isupper()]
    result_classes = {c for c in public if issubclass(c, qq.Result) and c is not qq.Result}
    assert result_classes <= {resolve_name(s.import_path) for s in schema.SCHEMAS.values()}


@pytest.mark.parametrize("class_name", schema.SCHEMAS)
def test_schema_lists_every_saved_field(class_name):
    record_schema = schema.SCHEMAS[class_name]
    attributes = schema.list_saved_attributes(resolve_name(record_schema.import_path))
    assert set(filter(None, record_schema.attribute_names.values())) == set(attributes), (
        "Update qqjax/output/schema.py, as its docstring describes."
    )


@dataclass(frozen=True)
class RenamedEffects:
    factor_names: tuple
    factor_count: int


def test_renamed_class_and_field_keep_their_saved_names(monkeypatch):
    monkeypatch.setattr(schema, "resolve_name", lambda _: RenamedEffects)
    renamed = schema.RecordSchema(
        "elsewhere:RenamedEffects",
        "names=factor_names codes= factor_count",
        lambda values: {"factor_count": len(values["factor_names"])} | values,
    )
    monkeypatch.setitem(schema.SCHEMAS, "Effects", renamed)
    loaded = schema.decode_record("Effects", {"names": ("firm",), "codes": np.zeros((1, 5))})
    assert loaded == RenamedEffects(("firm",), 1)
    assert schema.encode_record(loaded) == ("Effects", {"names": ("firm",), "factor_count": 1})
