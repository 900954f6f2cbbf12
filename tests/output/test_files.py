import errno
import os
from pathlib import Path

import pytest

from qqjax.output.files import replacing_all


@pytest.mark.parametrize("locked_index", range(3))
def test_file_locked_by_excel_is_named_and_no_temporary_file_remains(
    locked_index, tmp_path, monkeypatch
):
    paths = [tmp_path / name for name in ("results.csv", "fit.npz", "results.xlsx")]
    for path in paths:
        path.write_text("old")
    locked_path = paths[locked_index]
    locked_inode = locked_path.stat().st_ino

    def mock_sharing_violation(operation):
        """Windows refuses to replace or delete an open file, through any of its hard links."""

        def call_operation(*operands, **options):
            for path in map(Path, operands):
                if path.exists() and path.stat().st_ino == locked_inode:
                    raise PermissionError(errno.EACCES, "Access is denied", str(operands[0]))
            return operation(*operands, **options)

        return call_operation

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, mock_sharing_violation(getattr(os, name)))
        with pytest.raises(PermissionError, match="open in Excel") as error, replacing_all(paths):
            pass
    assert error.value.filename == str(locked_path)
    contents = {path: path.read_text() for path in tmp_path.iterdir()}
    assert contents == dict.fromkeys(paths, "old")
