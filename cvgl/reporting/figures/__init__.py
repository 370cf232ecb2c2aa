"""The figures of each kind of task."""

from cvgl.reporting.figures.locate import locate_figures
from cvgl.reporting.figures.retrieval import retrieval_figures
from cvgl.reporting.figures.rover import rover_figures

FIGURES = {"retrieval": retrieval_figures, "rover": rover_figures, "locate": locate_figures}
