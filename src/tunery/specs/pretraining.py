"""The parts of a training spec that describe a model to be made from nothing."""

from tunery.specs.base import Section


class PretrainingSections(Section):
    pass
