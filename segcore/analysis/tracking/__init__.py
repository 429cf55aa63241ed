"""Linking of labelled objects through time, with divisions, gaps and stage drift."""
