"""Cross-entropy over the labels."""

from tunery.tasks.head_fit import FittedClassifier
from tunery.tasks.whole_text.model import WholeTextObjective


class Objective(WholeTextObjective, FittedClassifier):
    problem = "single_label_classification"
