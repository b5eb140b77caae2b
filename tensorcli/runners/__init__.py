"""Runners: where the tasks of a pass are carried out."""
