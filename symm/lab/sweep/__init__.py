"""Fails each driver call of a program in turn, and looks for hangs, crashes and leaks."""

from symm.lab.sweep.engine import CannotSweep, Outcome, Subject, sweep
from symm.lab.sweep.faults import Fault, Selection
from symm.lab.sweep.program import Program
from symm.lab.sweep.report import Finding, Report

__all__ = ["CannotSweep", "Fault", "Finding", "Outcome", "Program", "Report", "Selection", "Subject", "sweep"]
