"""Importing users' own files, and bringing them to other nodes."""
