"""A run as it goes: the console, metrics and the profile."""
