"""Readers of the output formats of earlier releases."""
