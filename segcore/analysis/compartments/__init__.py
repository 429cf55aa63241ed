"""Compartments: label layers whose regions each belong to one object, and have its label."""
