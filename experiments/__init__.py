"""Environments, training, studies and the command line."""
