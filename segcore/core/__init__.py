"""The data types, errors and concurrency helpers that every other package uses."""
