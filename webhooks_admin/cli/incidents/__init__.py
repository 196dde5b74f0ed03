"""The commands that stop events which should never have been published."""
