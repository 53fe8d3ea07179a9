"""Which models are in memory. They load on demand, give way under a budget, and are replaced unnoticed."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry

from tunery.backends.interpreter import return_free_memory
from tunery.serving.errors import Refusal, log, overloaded
from tunery.serving.model import Model, Part
from tunery.serving.places import Place
from tunery.serving.settings import Settings
from tunery.serving.stats import Instruments, Stats
from tunery.specs.errors import InputError, TuneryError, suggest

Open = Callable[[Place, Stats, Callable[..., None]], Model]
_SECONDS_BEFORE_ANOTHER_TRY, _MOST_SECONDS_OF_WAITING = 30, 300


@dataclass(eq=False)
class _Resident:
    model: Model
    parts: Sequence[Part]
    users: int = 0
    used_at: float = field(default_factory=time.monotonic)
    idle: asyncio.Event = field(default_factory=asyncio.Event)


class Pool:
    """Only the event loop touches it. One model loads at a time, on a thread."""

    def __init__(self, settings: Settings, budgets: Mapping[str, int], open_model: Open) -> None:
        self.settings, self.budgets, self._open = settings, budgets, open_model
        self.registry = CollectorRegistry()
        self.stats: dict[tuple[str, int], Stats] = {}
        self._instruments = Instruments(self.registry)
        self._versions: dict[str, list[Place]] = {}  # highest first
        self._current: dict[str, Place] = {}
        self._residents: dict[Place, _Resident] = {}
        self._leaving: dict[_Resident, asyncio.Task[None]] = {}
        self._loads: dict[Place, asyncio.Task[None]] = {}
        self._failures: dict[Place, tuple[TuneryError, float]] = {}
        self._switched_off: set[str] = set()
        self._loading, self._waiting_for_loads = asyncio.Lock(), 0

    @property
    def is_loading(self) -> bool:
        return self._loading.locked()

    def knows(self, name: str) -> bool:
        return name in self._versions

    def places(self, name: str | None = None) -> list[Place]:
        if name is None:
            return [place for name in sorted(self._versions) for place in reversed(self.places(name))]
        self._require_known(name)
        current = self._current.get(name)
        return [
            current if current and current.version == one.version else one for one in self._versions[name]
        ]

    def candidates(self, name: str, version: str | None) -> list[Place]:
        """In the order in which they would be tried."""
        places = self.places(name)
        if version is None:
            return list(dict.fromkeys([self._current[name], *places] if name in self._current else places))
        if found := [place for place in places if str(place.version) == version]:
            return found
        known = ", ".join(str(place.version) for place in places)
        raise Refusal(f"{name} has no version '{version[:40]}', only {known}.", 404, code="model_not_found")

    def in_memory(self, place: Place) -> Model | None:
        return self._residents[place].model if place in self._residents else None

    def failure_of(self, place: Place) -> TuneryError | None:
        """Of the files that are there now, even while earlier ones go on answering."""
        latest = next(
            (one for one in self._versions.get(place.name, ()) if one.version == place.version), place
        )
        return self._failures[latest][0] if latest in self._failures else None

    def trouble_of(self, place: Place) -> str | None:
        """Why it cannot answer."""
        if place.name in self._switched_off:
            return "unloaded"
        return str(self._failures[place][0]) if place in self._failures else None

    def stats_of(self, place: Place) -> Stats:
        if (key := (place.name, place.version)) not in self.stats:
            self.stats[key] = Stats(*key, self._instruments)
        return self.stats[key]

    def bytes_used(self, memory: str, more: Iterable[Part] = ()) -> int:
        held = (part for resident in (*self._residents.values(), *self._leaving) for part in resident.parts)
        return sum({part.key: part.bytes for part in (*held, *more) if part.memory == memory}.values())

    @asynccontextmanager
    async def using(self, name: str, version: str | None = None) -> AsyncIterator[Model]:
        resident = await self._resident(name, version)
        resident.users += 1
        try:
            yield resident.model
        finally:
            resident.users, resident.used_at = resident.users - 1, time.monotonic()
            if not resident.users and resident in self._leaving:
                resident.idle.set()

    async def update(self, name: str, places: Sequence[Place]) -> None:
        """The versions that a model has now. One that is in use answers until its successor can."""
        if places:
            self._versions[name] = sorted(places, key=lambda place: -place.version)
        else:
            self._versions.pop(name, None)
        if places and (old := self._current.get(name)) in self._residents:
            await self._move_on_from(old)
        if self._current.get(name) not in self._residents or not places:
            self._current.pop(name, None)
        self._forget_all_but(name, {*places, self._current.get(name)})

    async def load(self, name: str) -> None:
        """The highest version, whatever was known of it before."""
        self._require_known(name)
        highest = self._versions[name][0]
        self._failures.pop(highest, None)
        await self._switch(name, highest)
        self._switched_off.discard(name)

    async def unload(self, name: str) -> None:
        self._require_known(name)
        self._switched_off.add(name)
        self._current.pop(name, None)
        async with self._loading:
            leaving = [self._retire(place) for place in list(self._residents) if place.name == name]
        await asyncio.shield(asyncio.gather(*leaving))

    def _require_known(self, name: str) -> None:
        if name not in self._versions:
            known = suggest(name[:200], self._versions) if self._versions else "This server has none yet."
            raise Refusal(
                f"There is no model '{name[:200]}'. {known}", 404, code="model_not_found", param="model"
            )

    async def _resident(self, name: str, version: str | None) -> _Resident:
        while True:
            places = self.candidates(name, version)
            if name in self._switched_off:
                raise Refusal(f"{name} was unloaded. POST /v2/repository/models/{name}/load brings it back.")
            if (place := next(self._worth_trying(places), None)) is None:
                raise Refusal(
                    f"{name} cannot be loaded: {self._failures[places[0]][0]}",
                    503,
                    retry_seconds=_SECONDS_BEFORE_ANOTHER_TRY,
                )
            if place in self._residents:
                if version is None:
                    self._current[name] = place
                return self._residents[place]
            if self._waiting_for_loads >= self.settings.queue:
                raise overloaded(f"{name} is still loading.", 5, 503)
            self._waiting_for_loads += 1
            try:
                await asyncio.wait_for(self._loaded(place), _MOST_SECONDS_OF_WAITING)
            except TimeoutError:
                raise overloaded(f"{name} is still loading.", 30, 503) from None
            finally:
                self._waiting_for_loads -= 1

    def _worth_trying(self, places: Iterable[Place]) -> Iterator[Place]:
        since = time.monotonic() - _SECONDS_BEFORE_ANOTHER_TRY
        return (place for place in places if place not in self._failures or self._failures[place][1] < since)

    async def _move_on_from(self, old: Place) -> None:
        places = self._versions[old.name]
        if any(place.version == old.version for place in places):
            places = [place for place in places if place.version >= old.version]
        for place in places:
            # The same files would be refused again, and making room for them would evict a working model.
            if not isinstance(self.failure_of(place), InputError):
                with suppress(TuneryError):
                    return await self._switch(old.name, place)
        return None

    async def _switch(self, name: str, place: Place) -> None:
        if place not in self._residents and any(self._worth_trying([place])):
            await self._loaded(place)
        if place in self._failures:
            raise self._failures[place][0]
        old, self._current[name] = self._current.get(name), place
        if old in self._residents and old != place:
            self._retire(old)

    def _forget_all_but(self, name: str, kept: set[Place | None]) -> None:
        for place in [place for place in self._residents if place.name == name and place not in kept]:
            self._retire(place)
        for place in [place for place in self._failures if place.name == name and place not in kept]:
            del self._failures[place]

    async def _loaded(self, place: Place) -> None:
        """The load goes on if this caller leaves."""
        if place not in self._loads:
            self._loads[place] = asyncio.create_task(self._load(place))
        await asyncio.shield(self._loads[place])

    async def _load(self, place: Place) -> None:
        loop, stats, parts = asyncio.get_running_loop(), self.stats_of(place), list[Part]()

        def reserve(*needed: Part) -> None:
            parts[:] = needed
            asyncio.run_coroutine_threadsafe(self._make_room(place, needed), loop).result()

        try:
            async with self._loading:
                began = time.monotonic()
                model = await asyncio.to_thread(self._open, place, stats, reserve)
                self._residents[place] = _Resident(model, parts)
            self._failures.pop(place, None)
            stats.loads += 1
            facts = f"{model.task}, {model.runtime} on {model.device}, {time.monotonic() - began:.1f} s"
            log.info("Loaded %s, version %d (%s).", place.name, place.version, facts)
        except Exception as error:  # noqa: BLE001 - the boundary of a load, which must not end the server
            is_known = isinstance(error, TuneryError)
            # A new one, since the traceback would keep the half-loaded model in memory.
            kind = InputError if isinstance(error, InputError) else TuneryError
            self._failures[place] = kind(str(error) if is_known else repr(error)), time.monotonic()
            log.error(
                "Cannot load %s, version %d: %s", place.name, place.version, error, exc_info=not is_known
            )
        finally:
            del self._loads[place]

    async def _make_room(self, place: Place, parts: Sequence[Part]) -> None:
        for memory in {part.memory for part in parts} & self.budgets.keys():
            budget, needed = self.budgets[memory], sum(part.bytes for part in parts if part.memory == memory)
            if needed > budget:
                flag = "--gpu-memory" if memory == "gpu" else "--memory"
                raise InputError(
                    f"{place.name} needs {needed / 1e9:.3g} GB, and the models may take {budget / 1e9:.3g}. "
                    f"Raise {flag}, or shrink it with `tunery optimize`."
                )
            while self.bytes_used(memory, parts) > budget:
                if not self._leaving:
                    self._retire(self._least_needed(memory))
                await asyncio.wait(self._leaving.values(), return_when=asyncio.FIRST_COMPLETED)

    def _least_needed(self, memory: str) -> Place:
        holding = {place: one for place, one in self._residents.items() if one.parts[0].memory == memory}
        return min(holding, key=lambda place: (holding[place].users > 0, holding[place].used_at))

    def _retire(self, place: Place) -> "asyncio.Task[None]":
        """No request reaches it any more, and those that have are finished."""
        resident = self._residents.pop(place)
        if self._current.get(place.name) == place:
            del self._current[place.name]

        async def leave() -> None:
            if resident.users:
                await resident.idle.wait()
            await asyncio.sleep(0)  # Its last request still holds it.
            del resident.model
            await asyncio.to_thread(return_free_memory)
            del self._leaving[resident]
            log.info("Unloaded %s, version %d.", place.name, place.version)

        self._leaving[resident] = asyncio.create_task(leave())
        return self._leaving[resident]
