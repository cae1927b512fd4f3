"""Turns rows into tasks: which column is which, in plain files and in the well-known data sets."""
