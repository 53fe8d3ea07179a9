"""What the actions that divide data in three say of the rows that they score."""

import tunery
from tests.toy_data import TEXT, records
from tunery.actions.automl.rows import for_report
from tunery.actions.optimize.rows import divide
from tunery.specs.automl import RowOptions
from tunery.specs.context import Inputs
from tunery.specs.shrinking import OptimizeSpec
from tunery.specs.train import TrainSpec


def test_they_count_the_copies_left_out_and_name_model_labelled_rows(tiny_model, tmp_path):
    marked = [row | {"model_labelled": True} for row in records(TEXT, 60)]
    more = tunery.augment(marked, out=tmp_path / "more.jsonl").out
    data, report, warnings = for_report(
        TrainSpec(), RowOptions(spares_report=True, heeds_model=False), Inputs(more)
    )
    rows = divide(OptimizeSpec(model=tiny_model("bert")), Inputs(more))
    for said, parts in (
        (data.warnings + warnings, (data.train, data.held, report)),
        (rows.warnings, (rows.learning.train, rows.choice, rows.report)),
    ):
        left_out = len(data.whole) - sum(map(len, parts))
        assert [one.split()[2] for one in said if "augmented row" in one] == [str(left_out)]
        assert any(f"of the {len(parts[2])} rows that are scored are model-labelled" in one for one in said)
