"""The HTML report of a run. `page.write_report` is the entry point."""
