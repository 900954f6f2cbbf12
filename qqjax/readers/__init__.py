"""Delimited text, Excel, Stata and Parquet files: table detection, reshaping and merging."""
