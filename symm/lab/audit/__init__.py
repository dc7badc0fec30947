"""Tell from a binary's imports, without running it, which drivers and runtimes it can load on."""

from .report import Report
from .text import describe
from .verdict import audit

__all__ = ["Report", "audit", "describe"]
