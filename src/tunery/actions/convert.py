"""`data convert`: any source, as the records of its task in one file."""

from tunery.data.reading import read_dataset
from tunery.data.writing import format_of, write_records
from tunery.specs.context import Context, Inputs
from tunery.specs.data_actions import ConvertSpec
from tunery.specs.errors import InputError
from tunery.specs.results import WriteResult
from tunery.storage.outputs import require_new_file


def run(spec: ConvertSpec, inputs: Inputs, context: Context) -> WriteResult:
    if context.out is None:
        raise InputError("convert needs a file to write. Name one with --out.")
    require_new_file(context.out, inputs.data, context.overwrite)
    format_of(context.out)
    data = read_dataset(inputs.data, task=spec.task, options=spec.data)
    context.warn(*data.warnings, *data.other_splits_warning(spec.data))
    context.stage("Writing")
    context.out.parent.mkdir(parents=True, exist_ok=True)
    context.warn(*write_records(context.out, data.records))
    return WriteResult(
        task=data.task,
        format=data.format,
        examples=data.examples,
        warnings=context.warnings,
        out=str(context.out),
        files={str(context.out): len(data)},
    )
