"""A FastAPI application. Redis also stands in for the database, and keeps the score."""

import asyncio
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from redis.asyncio import Redis

from cacheguard import JSON, AsyncCache

client = Redis.from_url(os.environ["REDIS_URL"])
cache = AsyncCache(client, codec=JSON, stale=600, max_wait=600, background_refresh=2)


@asynccontextmanager
async def lifespan(app):
    await client.sadd("started", os.getpid())
    yield
    await cache.aclose(grace=0.1)
    left = [task for task in asyncio.all_tasks() if task.get_name().startswith("cacheguard")]
    await client.hset("left behind", os.getpid(), len(left))
    await client.aclose()


app = FastAPI(lifespan=lifespan)


@cache.cached("product:{id}", ttl=300)
async def product(id):
    await client.incr("queries")
    while not await client.exists(f"answer:{id}"):
        await asyncio.sleep(0.02)
    return {"id": id}


@app.get("/products/{id}")
async def page(id: int):
    await client.rpush("requests", os.getpid())
    return await product(id)
