"""Keeps the pool in step with the folders and buckets."""

import asyncio
from collections.abc import Sequence

from tunery.serving.errors import log
from tunery.serving.places import Place, Source
from tunery.serving.pool import Pool
from tunery.specs.errors import InputError, TuneryError

Found = dict[str, list[Place]]


class Watcher:
    def __init__(self, sources: Sequence[Source], pool: Pool) -> None:
        self._sources, self._pool = sources, pool
        self._seen: Found = {}
        self.is_ready = False

    async def find(self) -> None:
        self._seen = await asyncio.to_thread(self._scan, strictly=True)
        for name, places in self._seen.items():
            await self._pool.update(name, places)

    async def load_named(self) -> None:
        """A repository's models wait to be asked for, unless it has only one."""
        named = [source.name for source in self._sources if not source.is_repository]
        for name in self._seen if len(self._seen) == 1 else named:
            try:
                await self._pool.load(name)
            except TuneryError:
                if len(self._seen[name]) == 1:
                    raise
                async with self._pool.using(name):  # The version that answered before a restart.
                    pass
        self.is_ready = True

    async def watch(self) -> None:
        """Files count once they are the same at two looks, so that a copy in progress is left alone."""
        while self._pool.settings.poll:
            await asyncio.sleep(self._pool.settings.poll)
            try:
                before, self._seen = self._seen, await asyncio.to_thread(self._scan, strictly=False)
            except (TuneryError, OSError) as error:
                log.warning("Cannot look for new versions: %s", error)
                continue
            for name in {*self._seen, *(place.name for place in self._pool.places())}:
                if self._seen.get(name) == before.get(name):
                    await self._pool.update(name, self._seen.get(name, []))

    async def load_now(self, name: str) -> None:
        self._seen = await asyncio.to_thread(self._scan, strictly=False)
        await self._pool.update(name, self._seen.get(name, []))
        await self._pool.load(name)

    def _scan(self, *, strictly: bool) -> Found:
        """Of two models with one name, the earlier argument's wins."""
        found: Found = {}
        owners: dict[str, Source] = {}
        for source in self._sources:
            for place in source.scan():
                if owners.setdefault(place.name, source) is source:
                    found.setdefault(place.name, []).append(place)
                elif strictly:
                    raise InputError(
                        f"{owners[place.name].address} and {source.address} would both be called "
                        f"'{place.name}'. Give one another name, as NAME=MODEL."
                    )
        return {name: sorted(places, key=lambda place: place.version) for name, places in found.items()}
