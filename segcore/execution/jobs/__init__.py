"""The job function of each rule."""
