"""Typed settings, presets, and how layers of them stack."""

from muzero.config.settings import Config

__all__ = ["Config"]
