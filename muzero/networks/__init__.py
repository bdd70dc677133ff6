"""The layers, encoders, heads and distributions that models are made of."""
