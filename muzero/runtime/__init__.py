"""Launching a run, and driving its workers in one process or on Ray."""
