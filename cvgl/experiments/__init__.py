"""Jobs, the identity and storage of runs, and suites. Nothing here knows a method or a dataset by name."""
