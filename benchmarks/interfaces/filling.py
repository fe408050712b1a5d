"""Fills a store with much of everything, in proportion to one size."""

import asyncio
import io
import os
from collections.abc import Awaitable, Iterable
from itertools import islice
from typing import Any, TypeVar

from PIL import Image

from benchmarks.interfaces.features import INTERFACES
from benchmarks.rig import PATIENCE_S, Rig
from benchmarks.work import WorkNotDone, random_text
from roundsman import Packet
from roundsman.runtime.credentials import Credential
from roundsman.runtime.settings import fleet_key
from roundsman.store.access.vault import Cipher
from roundsman.store.keys import scope_of
from roundsman.store.toolsets.notes import Note

T = TypeVar("T")

AT_ONCE = 200
EARLIER_MONTHS = [f"2020-{month:02}" for month in range(1, 12)]


async def fill(rig: Rig, size: int) -> dict[str, dict[str, str]]:
    """For each interface, the values of the names that the features' table uses."""
    tenants, fifth, tenth = [f"t{n}" for n in range(size)], size // 5, size // 10
    await _together(_long_run(rig, 1, tenant) for tenant in tenants)
    _copy_usage_to_earlier_months(rig, tenants)
    await _together(rig.store.tokens.create(tenant, "submit", tenant) for tenant in tenants)
    cipher = Cipher(fleet_key(rig.settings.model_copy(update={"home": rig.fleet.folder})))
    credential = Credential(access_token=random_text())
    await _together(rig.store.vault.put(cipher.seal(t, "crm", credential, 0)) for t in tenants)

    image = rig.fleet.folder / "image.png"
    image.write_bytes(_noise(size * 500))
    runs = {
        "long": _long_run(rig, fifth, "default"),
        "wide": _run(rig, "wide", calls=tenth, chars=1000),
        "heavy": _run(rig, "wide", calls=4, chars=size * 500),
        "tree": _run(rig, "tree", children=tenth, calls=1, chars=1000),
        "deep": _run(rig, "deep", children=1, calls=1 + size // 100, chars=1000),
    }
    shared = {name: (await run).run_id for name, run in runs.items()} | {"image": str(image)}
    owned = await _together(_fill_own(rig, interface, fifth) for interface in INTERFACES)
    return {name: shared | own for name, own in zip(INTERFACES, owned, strict=True)}


async def _fill_own(rig: Rig, interface: str, count: int) -> dict[str, str]:
    """What an interface uses up: a tenant with handoffs and notes, and a long run's handoff."""
    packets = await _together(_long_run(rig, 1, interface) for _ in range(count))
    room = {"max_notes": count, "max_bytes": 10_000_000}
    notes = (Note(text=random_text(), run_id=packet.run_id, at_ms=0) for packet in packets)
    await _together(rig.store.notes.write(interface, "m", n.run_id, n, **room) for n in notes)
    packet = await _long_run(rig, count, "default")
    file = rig.fleet.folder / f"{interface}.json"
    return {"tenant": interface, "own": packet.run_id, "packet": packet.id, "file": str(file)}


async def _long_run(rig: Rig, rounds: int, tenant: str) -> Packet:
    """A run that stops for a person after that many rounds."""
    terms: dict[str, Any] = {"tenant": tenant, "limits": {"max_rounds": rounds}}
    run = await rig.client.submit("long", "Work.", data={"model_s": 0}, **terms)
    return _ended_as("max_rounds", await run.wait(PATIENCE_S))


async def _run(rig: Rig, agent: str, **data: int) -> Packet:
    run = await rig.client.submit(agent, "Work.", data=data)
    return _ended_as("end_turn", await run.wait(PATIENCE_S))


def _ended_as(reason: str, packet: Packet) -> Packet:
    if packet.reason != reason:
        raise WorkNotDone(f"A run ended with {packet.reason}: {packet.detail}")
    return packet


async def _together(work: Iterable[Awaitable[T]]) -> list[T]:
    results, rest = [], iter(work)
    while batch := list(islice(rest, AT_ONCE)):
        results += await asyncio.gather(*batch)
    return results


def _copy_usage_to_earlier_months(rig: Rig, tenants: list[str]) -> None:
    key, copies = rig.fleet.key, rig.redis.pipeline(transaction=False)
    now = max(rig.redis.smembers(key("months"))).decode()
    for month in EARLIER_MONTHS:
        copies.sadd(key("months"), month).copy(key("spenders", now), key("spenders", month))
        for scope in map(scope_of, tenants):
            copies.copy(key("usage", f"{now}:{scope}"), key("usage", f"{month}:{scope}"))
        copies.execute()


def _noise(size_bytes: int) -> bytes:
    side, png = round(size_bytes**0.5), io.BytesIO()
    Image.frombytes("L", (side, side), os.urandom(side * side)).save(png, "PNG")
    return png.getvalue()
