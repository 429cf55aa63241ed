"""Steps, stages, pipelines, the settings that declare them, and their cache keys."""
