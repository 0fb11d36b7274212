"""Argument handling and printing, nothing else."""
