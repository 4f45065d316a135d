"""Plots and recorded episodes. They need no display, and leave pyplot alone."""

KINDS = ("curves", "sensitivity", "profile", "intervals")  # of figure
