"""Long lists and long runs, written straight into a SQLite store."""

from sqlalchemy import text

from tunery.control.store.schema import jobs

_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)"


def copy_job(tx, job_id, count):
    """The copies have ended, are older, and are called "run 1" and so on."""
    own = {
        "id": "printf('job_%024d', n)",
        "name": "'run ' || n",
        "status": "CASE n % 10 WHEN 0 THEN 'failed' ELSE 'succeeded' END",
        "metrics": "json_object('accuracy', 0.9, 'macro_f1', 0.9, 'loss', 0.3)",
        "idempotency_key": "NULL",
    }
    names = [column.name for column in jobs.c]
    values = ", ".join(own.get(name, name) for name in names)
    copies = f"{_NUMBERS} SELECT {values} FROM numbers, jobs WHERE id = :id"
    tx.execute(text(f"INSERT INTO jobs ({', '.join(names)}) {copies}"), {"id": job_id, "count": count})


def add_steps(tx, job_id, count):
    """The loss falls as 1 / step, but for one spike of 9 in the middle."""
    loss = "CASE n WHEN :count / 2 THEN 9.0 ELSE 0.2 + 2000.0 / (n + 1000) + (n * 7919 % 100) / 500.0 END"
    body = f"json_object('kind', 'step', 'time', 0, 'step', n, 'total_steps', 2 * :count, 'loss', {loss})"
    steps = f"{_NUMBERS} SELECT id, events + n, 1, {body} FROM numbers, jobs WHERE id = :id"
    progress = "json_object('stage', 'Training', 'step', :count, 'total_steps', 2 * :count)"
    for statement in (
        f"INSERT INTO events (job_id, position, attempt, body) {steps}",
        f"UPDATE jobs SET events = events + :count, progress = {progress} WHERE id = :id",
    ):
        tx.execute(text(statement), {"id": job_id, "count": count})
