"""Drawings, plots and tables for notebooks."""
