"""The planner, which runs in the main process and writes nothing."""
