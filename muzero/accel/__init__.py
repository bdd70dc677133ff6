"""Everything that makes torch code faster."""
