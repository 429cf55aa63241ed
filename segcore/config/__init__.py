"""Parsing the configuration, and building the pipeline of each named run."""
