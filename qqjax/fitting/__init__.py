"""The steps that models share: the size of a job, its bootstrap, and its corrections."""
