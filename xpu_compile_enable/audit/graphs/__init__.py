"""Judges a graph that Inductor compiled, against the same graph run eagerly in float64."""
