"""A search's last job: scores the best trial and the default on the rows that no trial got."""

from contextlib import closing
from pathlib import Path

from tunery.actions.automl import rows
from tunery.actions.comparing import Measured
from tunery.actions.evaluate.chat import reference_leads
from tunery.actions.inference import get_ready
from tunery.actions.model_data import check_labels
from tunery.data.dataset import Dataset
from tunery.specs.automl import VerdictSpec
from tunery.specs.context import Context, Inputs
from tunery.specs.inference import EvaluateSpec
from tunery.specs.registry import PREFERENCE
from tunery.specs.search_results import Verdict
from tunery.storage.model_info import read_trained_rows, spelt_keys


def run(spec: VerdictSpec, inputs: Inputs, context: Context) -> Verdict:
    data, report, _ = rows.for_report(spec, spec.rows, inputs)
    for folder in inputs.folders.values():  # The default may come from another model than the best.
        report = rows.unseen_part(report, read_trained_rows(folder))
    scores = {name: _measured(folder, spec, report, context) for name, folder in inputs.folders.items()}
    best, default = scores["best"], scores.get("default")
    unlearnt = data.whole.digest.origins[~data.whole.digest.among(data.train.digest.all_keys)]
    return Verdict(
        metrics=best.metrics,
        default_metrics=default.metrics if default else {},
        errors={name: best.error_against(default, name) for name in best.metrics} if default else {},
        examples=len(report),
        held_out=spelt_keys(unlearnt),
        warnings=context.warnings,
    )


def _measured(folder: Path, spec: VerdictSpec, report: Dataset, context: Context) -> Measured:
    to_run = EvaluateSpec(model=str(folder), task=report.task, device=spec.device)
    ready = get_ready(to_run, report, context, labelled=True)
    with closing(ready.runner) as runner:
        check_labels(runner.codec.labels_in(report), runner.codec.model.labels, report, context)
        outputs = runner.outputs(ready.encoded, context.progress)
    codec, encoded, to_run = runner.codec, ready.encoded, ready.spec
    del ready, runner
    if report.task == PREFERENCE:
        encoded.examples.teach({"lesson": reference_leads(to_run, report, context)}, whole=True)
    return Measured.of(codec, encoded, outputs)
