"""Plots and recorded episodes. They need no display, and leave pyplot alone."""

POINTS = 100  # of a curve, at most. Each is the mean over a stretch of updates
KINDS = ("curves", "sensitivity", "profile", "intervals")  # of figure
