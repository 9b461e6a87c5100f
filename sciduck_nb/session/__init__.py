"""Connections and results."""
