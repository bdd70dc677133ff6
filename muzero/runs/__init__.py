"""A run's directory: checkpoints, URLs, migrations and trust."""
