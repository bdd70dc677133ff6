"""The world model in torch, and the torch-free inference derived from it."""
