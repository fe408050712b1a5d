"""How many rounds a second one Redis primary carries.

Workers on the same machine would run out of CPU long before Redis does. So one real run is
recorded, and its commands are sent again for many runs by a client that does little else.
"""

import ast
import asyncio
import re
import time
from collections.abc import Sequence

from benchmarks.gauges import MB, cpu_used, figure, print_table
from benchmarks.rig import Rig, running_rig
from benchmarks.server import running_model
from benchmarks.work import MODEL_URL, Load, WorkNotDone
from roundsman.store.redis.batching import CONNECTIONS, MAX_COMMANDS
from roundsman.store.redis.sockets import pack

Command = tuple[bytes, ...]

STREAMS = {"short": "5 chunks", "paced": "200 chunks in 3 s"}
ROUNDS = 8
_WORD = re.compile(rb'"(?:[^"\\]|\\.)*"')


async def record(rig: Rig, stream: str, rounds: int) -> tuple[str, list[Command]]:
    """A run's id, and each script and broker message that was sent for it."""
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.fleet.server.port, limit=2**20)
    writer.write(pack(("MONITOR",)))
    await reader.readline()
    _, _, (run_id,) = await rig.play(Load(1, rounds), f"openai-chat.{stream}")
    rig.redis.echo("recorded")
    commands = []
    while not (line := await reader.readline()).endswith(b'"recorded"\r\n'):
        words = tuple(ast.literal_eval(f"b{word.decode()}") for word in _WORD.findall(line))
        is_for_the_run = words[0] == b"EVALSHA" and run_id.encode() in words[5]
        if b" lua] " not in line[:40] and (is_for_the_run or words[0] == b"LPUSH"):
            commands.append(words)
    writer.close()
    return run_id, commands


async def replay(rig: Rig, run_id: str, commands: Sequence[Command], ids: Sequence[str]) -> None:
    """Send each command for all these runs at once, as a busy worker does."""
    connection = rig.store.db.connection
    for words in commands:
        if words[0] == b"LPUSH":
            await asyncio.gather(*(connection.call(*words) for _ in ids))
            await connection.call("LMPOP", 1, words[1], "RIGHT", "COUNT", len(ids))
            continue
        # A commit is confirmed as durable, and live text is not.
        send = connection.call_durably if b'"follows"' in words[5] else connection.call
        copies = ([word.replace(run_id.encode(), id.encode()) for word in words] for id in ids)
        await asyncio.gather(*(send(*copy) for copy in copies))
        if words is commands[0]:  # the submit
            await rig.store.schedule.admit(most=len(ids) * CONNECTIONS)


async def saturate(rig: Rig, recorded: tuple[str, list[Command]], load: Load) -> list[str]:
    run_id, commands = recorded
    ids = [f"{run_id[:-6]}{number:06}" for number in range(load.runs)]

    async def play_share(share: Sequence[str]) -> None:
        for first in range(0, len(share), MAX_COMMANDS):
            await replay(rig, run_id, commands, share[first : first + MAX_COMMANDS])

    def written_mb() -> float:
        return rig.redis.info("persistence")["aof_current_size"] / MB

    began, before_mb = time.monotonic(), written_mb()
    with cpu_used({"store": rig.pids["store"]}) as cpu_s:
        await asyncio.gather(*(play_share(ids[n::CONNECTIONS]) for n in range(CONNECTIONS)))
    seconds = time.monotonic() - began
    if {header.rounds for header in await rig.store.runs.headers(ids)} != {load.rounds}:
        raise WorkNotDone("Redis refused some of the commands.")
    figures = load.total_rounds, 100 * cpu_s["store"], written_mb() - before_mb
    return [figure(each / seconds) for each in figures]


async def find_the_ceiling(runs: int, streams: Sequence[str] = tuple(STREAMS)) -> None:
    with running_model() as url:
        terms = {"app": "benchmarks.streamed_agents", MODEL_URL: url}
        async with running_rig(concurrency=256, **terms) as rig:
            rig.redis.config_set("auto-aof-rewrite-percentage", 0)  # so that the file only grows
            await rig.play(Load(1), "openai-chat.short")
            recorded = {stream: await record(rig, stream, ROUNDS) for stream in streams}
            for process in rig.fleet.processes:
                process.kill()
            offer = {"queues": ["default"], "agents": [], "slots": runs, "lease_ms": 10**7}
            await rig.store.fleet.heartbeat("replay", leases={}, **offer)
            load = Load(runs, ROUNDS)
            rows = [[STREAMS[each], *await saturate(rig, recorded[each], load)] for each in streams]
    print_table(["a reply of", "rounds a second", "Redis's CPU, %", "written, MB a second"], rows)
