"""Symmetric memory for PyTorch."""
