"""Solvers. They see measurements and an operator, never a file or the ground truth."""
