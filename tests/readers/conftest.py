import pytest

from qqjax.readers.table import read_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8", newline="")
        return read_table(tmp_path / "data.csv", **options)

    return read_text
