"""Weights and models in the formats that other programs use."""
