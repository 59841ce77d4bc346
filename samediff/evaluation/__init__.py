"""Metrics that are added up batch by batch."""
