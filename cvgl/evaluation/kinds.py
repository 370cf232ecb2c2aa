"""The evaluator of each kind of task."""

from cvgl.evaluation.base import Evaluator
from cvgl.evaluation.locate import LocateEvaluator
from cvgl.evaluation.retrieval import RetrievalEvaluator
from cvgl.evaluation.rover import RoverEvaluator

EVALUATORS: dict[str, type[Evaluator]] = {
    "retrieval": RetrievalEvaluator,
    "rover": RoverEvaluator,
    "locate": LocateEvaluator,
}
