import datetime
import io

import openpyxl
import pytest

from tunery.specs.errors import InputError

ROWS = [["text", "label"], ["Where is my card", "card"], ["I paid £5\ntoo much", "payment"]]
RECORDS = [{"text": text, "label": label} for text, label in ROWS[1:]]
OTHERS = [["text", "label"], ["Something else", "other"]]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"Sheet1": ROWS, "Sheet2": []},
        {"a": [[], ["Tickets of March"], [], *ROWS, [], ["Total", 2]]},
        {"a": [[None, None, *row] for row in [ROWS[0], ROWS[1], [], ROWS[2]]]},
        {"Notes": [["Exported on Monday"], ["by the help desk"]], "Tickets": ROWS},
        {"Test": OTHERS, "Training set": ROWS},
    ],
)
@pytest.mark.parametrize("name", ["a.xlsx", "renamed.csv"])
def test_a_sheet_is_read_as_its_csv_would_be(read, name, sheets):
    data = read(name, workbook(**sheets))
    assert (data.format, data.examples, data.records) == ("excel", 2, RECORDS)


def test_cells_are_read_as_they_would_be_typed(read):
    labels = [1, 2.5, 0.1 + 0.2, "007", True, datetime.date(2026, 3, 1), 123456789012]
    data = read("a.xlsx", workbook(a=[ROWS[0], *(["some text", label] for label in labels)]))
    assert list(data.labels) == ["1", "2.5", "0.3", "007", "TRUE", "2026-03-01", "123456789012"]


def test_a_label_merged_over_several_rows_belongs_to_each(read):
    content = workbook(lambda book: book["a"].merge_cells("B2:B3"), a=[*ROWS[:2], ["And mine"], ROWS[2]])
    assert [record["label"] for record in read("a.xlsx", content).records] == ["card", "card", "payment"]


def test_several_sheets_need_a_choice_unless_the_others_are_hidden(read):
    content = workbook(March=OTHERS, April=ROWS)
    with pytest.raises(InputError, match=r"'March' with 2 rows, 'April' with 3 rows.*--set data\.sheet="):
        read("a.xlsx", content)
    for sheet in ("April", "april", 2):
        data = read("a.xlsx", content, sheet=sheet)
        assert (data.records, data.where(1)) == (RECORDS, "a.xlsx [April], row 3")
    with pytest.raises(InputError, match="Did you mean 'April'"):
        read("a.xlsx", content, sheet="Aprill")
    hidden = workbook(lambda book: setattr(book["Old"], "sheet_state", "hidden"), New=ROWS, Old=OTHERS)
    assert read("a.xlsx", hidden).records == RECORDS


def test_a_stray_cell_in_a_far_corner_is_refused_before_it_takes_all_memory(read):
    content = workbook(lambda book: book["a"].cell(100_000, 16_384, "x"), a=ROWS)
    with pytest.raises(InputError, match="reaches to column XFD and row 100,000"):
        read("a.xlsx", content)
