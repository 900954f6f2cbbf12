"""What every result shares: its base class, summary, tables, files and report."""
