"""Objectives: each one's targets, loss and metrics in one place."""
