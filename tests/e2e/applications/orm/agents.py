"""Tools and hooks that use Django's ORM, with no set-up of their own."""

import asyncio
import os

from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection

from roundsman import Agent, Allow, Call, Say, Scripted, ToolContext, tool
from tests.support.world import World

world = World(os.environ["WORLD"])
call_command("migrate", verbosity=0)


def query():
    """It waits for as long as the test holds the lock."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock_shared(1)")


@tool(effect="unsafe")
def plain(ctx: ToolContext):
    world.record("began", ctx.run_id)
    query()
    return ContentType.objects.values_list("model", flat=True)


@tool(effect="unsafe")
async def awaited(ctx: ToolContext):
    world.record("began", ctx.run_id)
    await sync_to_async(query)()
    return [row.model async for row in ContentType.objects.all()]


@tool(effect="unsafe")
async def offloaded(ctx: ToolContext):
    world.record("began", ctx.run_id)
    await asyncio.gather(asyncio.to_thread(query), asyncio.to_thread(query))
    return ContentType.objects.values_list("model", flat=True)


@tool(effect="read")
async def counted(ctx: ToolContext):
    world.record("began", ctx.run_id)
    await sync_to_async(query)()
    return await asyncio.to_thread(ContentType.objects.count)


@tool(effect="read", timeout_s=1, retries=0)
def hasty(ctx: ToolContext):
    world.record("began", ctx.run_id)
    return ContentType.objects.count()


@tool(effect="read", timeout_s=0.2, retries=0)
async def stuck():
    await sync_to_async(query)()


@tool(effect="read", timeout_s=0.5, retries=0)
async def greedy():
    await asyncio.gather(*(asyncio.to_thread(query) for _ in range(60)))


@tool(effect="read")
def elsewhere():
    return "It needs no database."


def policy(call, run):
    if run.tags.get("policy") == "queries":
        ContentType.objects.exists()
    return Allow()


def script(run):
    return Say("Done.") if run.actions else Call(run.data)


tools = [plain, awaited, offloaded, counted, hasty, stuck, greedy, elsewhere]
clerk = Agent("clerk", model=Scripted(script), tools=tools, policy=policy)
