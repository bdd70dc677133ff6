"""The roles in a run, as plain classes. They know an agent protocol, and nothing of Ray."""
