"""Several surfaces as one result: the groups of a long table, or the series of a wide one."""
