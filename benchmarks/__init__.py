"""Timings beside plain baselines, and long trainings. See docs/figures.md."""
