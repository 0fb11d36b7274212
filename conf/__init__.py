"""Hydra config groups, found as `pkg://visenc.conf`."""
