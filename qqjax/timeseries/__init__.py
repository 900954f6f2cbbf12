"""Date parsing, frequency inference and the panel index, for files and for `time=` alike."""
