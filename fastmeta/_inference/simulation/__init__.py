"""Running a model: from parameters to data sets and their statistics."""
