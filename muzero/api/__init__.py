"""The Python interface, which `muzero` exports and the command line calls."""
