"""Hydra configuration, shipped in the wheel as `tracenorm.conf`."""
