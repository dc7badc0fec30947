"""Backends allocate, export, map and release segments. Devices order the work that uses them."""
