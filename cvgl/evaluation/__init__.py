"""From a model and a task to per-query predictions and outcomes."""
