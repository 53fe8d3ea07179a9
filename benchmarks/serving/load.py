"""Sends sentences over KServe v2. It shares the cores with the server, so it does as little as it can."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass
class Tally:
    seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)
    replies: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def of_all(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(
            sum(tally.seconds for tally in tallies),
            [latency for tally in tallies for latency in tally.latencies],
            sum((tally.statuses for tally in tallies), Counter()),
            {number: reply for tally in tallies for number, reply in tally.replies.items()},
        )

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    def labels(self) -> dict[int, str]:
        outputs = {number: json.loads(reply)["outputs"] for number, reply in self.replies.items()}
        return {
            n: next(one for one in found if one["name"] == "label")["data"][0] for n, found in outputs.items()
        }


class Load:
    def __init__(self, port: int, texts: Sequence[str]) -> None:
        self._port, self._requests = port, [_request(text) for text in texts]
        self._numbers = cycle(range(len(texts)))

    def closed(self, connections: int, seconds: float) -> Tally:
        """Each connection sends its next request as soon as it has an answer."""

        async def client(tally: Tally, end: float) -> None:
            connection = await asyncio.open_connection("127.0.0.1", self._port)
            while time.perf_counter() < end:
                await self._ask(connection, next(self._numbers), tally)
            connection[1].close()

        async def run() -> Tally:
            tally, began = Tally(), time.perf_counter()
            await asyncio.gather(*(client(tally, began + seconds) for _ in range(connections)))
            tally.seconds = time.perf_counter() - began
            return tally

        return asyncio.run(run())

    def open(self, rate: float, seconds: float) -> Tally:
        """Requests go out at this rate, whether or not the earlier ones have been answered."""

        async def send(number: int, tally: Tally, idle: list[Connection]) -> None:
            connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", self._port)
            await self._ask(connection, number % len(self._requests), tally)
            idle.append(connection)

        async def run() -> Tally:
            tally, idle, began = Tally(), list[Connection](), time.perf_counter()
            async with asyncio.TaskGroup() as requests:
                for number in range(int(rate * seconds)):
                    await asyncio.sleep(began + number / rate - time.perf_counter())
                    requests.create_task(send(number, tally, idle))
            tally.seconds = time.perf_counter() - began
            for _, writer in idle:
                writer.close()
            return tally

        return asyncio.run(run())

    async def _ask(self, connection: Connection, number: int, tally: Tally) -> None:
        (reader, writer), began = connection, time.perf_counter()
        writer.write(self._requests[number])
        head = await reader.readuntil(b"\r\n\r\n")
        body, status = await reader.readexactly(int(_LENGTH.findall(head)[0])), int(head[9:12])
        tally.statuses[status] += 1
        if status == 200:
            tally.latencies.append(time.perf_counter() - began)
            tally.replies[number] = body


def _request(text: str) -> bytes:
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}
    body = json.dumps({"inputs": [tensor], "outputs": [{"name": "label"}]})
    head = f"POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()
