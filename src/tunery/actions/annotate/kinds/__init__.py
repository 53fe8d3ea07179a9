"""What differs between tasks in a label: how it is asked for, shown, corrected and compared."""

from tunery.actions.annotate.kinds.answers import Answers
from tunery.actions.annotate.kinds.boxes import Boxes
from tunery.actions.annotate.kinds.classes import ImageClasses, TextClasses
from tunery.actions.annotate.kinds.entities import Entities
from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.kinds.label_lists import LabelLists
from tunery.actions.annotate.kinds.masks import Masks
from tunery.actions.annotate.kinds.replies import Replies
from tunery.actions.annotate.kinds.typed import Targets, Transcripts, Values
from tunery.specs import registry

KINDS: dict[str, Kind] = {
    registry.TEXT_CLASSIFICATION: TextClasses(),
    registry.MULTI_LABEL_CLASSIFICATION: LabelLists(),
    registry.TEXT_REGRESSION: Values(),
    registry.TEXT_TO_TEXT: Targets(),
    registry.SPEECH_RECOGNITION: Transcripts(),
    registry.TOKEN_CLASSIFICATION: Entities(),
    registry.QUESTION_ANSWERING: Answers(),
    registry.CHAT: Replies(),
    registry.IMAGE_CLASSIFICATION: ImageClasses(),
    registry.OBJECT_DETECTION: Boxes(),
    registry.SEMANTIC_SEGMENTATION: Masks(),
}
