"""Parses statements and gives them their meaning: which source each name is, and which columns it shows."""
