"""The steps that `objects`, `learned` and `deep` share."""
