"""What this machine has, what works on it, and what to do. This is `symm doctor`, and not a public API.

Every probe's process imports this package, so it imports nothing.
"""
