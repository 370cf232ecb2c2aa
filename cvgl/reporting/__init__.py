"""Tables, comparisons and reports, all derived from records and predictions."""
