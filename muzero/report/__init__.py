"""The report of finished runs, and videos of their agents."""
