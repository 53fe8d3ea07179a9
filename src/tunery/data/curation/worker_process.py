"""One of the local workers. It ends when its parent's end of the pipe closes."""

import os
import pickle
import signal
import traceback
from contextlib import suppress

from tunery.data.curation.pieces import Work


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever a library prints must not get among the pieces.
    orders, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    work: Work | None = None
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            new, chunk = pickle.load(orders)
            work = new or work
            assert work
            try:
                reply: bytes | Exception = work(chunk)
            except Exception as error:  # noqa: BLE001 - the parent raises it
                error.add_note(traceback.format_exc())
                reply = error
            pickle.dump(reply, replies)
            replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
