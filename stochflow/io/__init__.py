"""Stored files, figures and tables of text. Plugins may use all three."""
