"""Envs and games behind one protocol."""
