"""Reads what `data augment` wrote."""

from tunery.data.origins import ORIGIN


def family(record):
    return record[ORIGIN].split(":")[2][:16]


def is_copy(record):
    return ":copy:" in record[ORIGIN]


def bare(record):
    return {name: value for name, value in record.items() if name != ORIGIN}


def pairs(records):
    """Each copy, after its original."""
    originals = {family(record): record for record in records if not is_copy(record)}
    return [(originals[family(record)], record) for record in records if is_copy(record)]
