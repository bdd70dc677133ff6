"""Runs: their settings, files, processes and budgets."""
