"""A text's label as its target."""

from tunery.specs.records import Record
from tunery.tasks.labelling import LabelCodec
from tunery.tasks.whole_text.codec import WholeTextCodec


class TaskCodec(WholeTextCodec, LabelCodec):
    def target_of(self, record: Record) -> int:
        return self.label_id(record.get("label"))
