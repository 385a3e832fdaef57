"""A server with module-level state, as people write it. The emulator runs it beside the built artifact."""

import asyncio
import os
import re
import sqlite3
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pg8000.dbapi

from app.runtime import Dialog, MCPServer
from app.runtime.aws import create_handler

INTERPRETER_ID = uuid.uuid4().hex
DIRECTORY = Path(os.environ["TEST_DIRECTORY"])
connection = pg8000.dbapi.connect("test", "127.0.0.1", "postgres", int(os.environ["POSTGRESQL_PORT"]))
lock = threading.Lock()
pool = ThreadPoolExecutor()


@asynccontextmanager
async def lifespan(server):
    if (DIRECTORY / "block-lifespan").exists():
        (DIRECTORY / "block-lifespan").unlink()
        time.sleep(60)
    threading.Thread(target=time.sleep, args=(600,)).start()
    yield


mcp = MCPServer("bank", lifespan=lifespan)


def query(sql, *values):
    cursor = connection.cursor()
    cursor.execute(sql, values)
    return cursor.fetchone()[0]


def transfer(seconds):
    query("UPDATE accounts SET balance = balance - 10 WHERE owner = 'ann' RETURNING balance")
    query("SELECT owner FROM accounts, pg_sleep(%s) WHERE owner = 'ann'", seconds)
    query("UPDATE accounts SET balance = balance + 10 WHERE owner = 'bob' RETURNING balance")
    connection.commit()


def write_later():
    time.sleep(1.5)
    (DIRECTORY / "late-write").touch()


@mcp.tool
def get_interpreter_id() -> str:
    return INTERPRETER_ID


@mcp.tool
def get_account(owner: str) -> str:
    assert lock.acquire(timeout=1)
    lock.release()
    row = query("SELECT owner || ' ' || balance FROM accounts WHERE owner = %s", owner)
    connection.commit()
    return row


@mcp.tool
def transfer_plain(seconds: int):
    lock.acquire()
    transfer(seconds)
    lock.release()


@mcp.tool
async def transfer_async(seconds: int):
    query("UPDATE accounts SET balance = balance - 10 WHERE owner = 'ann' RETURNING balance")
    await asyncio.sleep(seconds)


@mcp.tool
async def transfer_in_thread(seconds: int):
    await asyncio.to_thread(transfer, seconds)


@mcp.tool
async def transfer_in_step(seconds: int, ctx: Dialog):
    await ctx.step("transfer", transfer, seconds)


@mcp.tool
def transfer_and_swallow_interrupts(seconds: int):
    with suppress(BaseException):
        transfer(seconds)
    while True:
        with suppress(BaseException):
            time.sleep(seconds)


@mcp.tool
def block_in_c_extension(seconds: int):
    sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    sqlite3.connect(":memory:").execute(sql)


@mcp.tool
def hold_interpreter_lock(seconds: int):
    re.fullmatch("(a+)+b", "a" * seconds)


@mcp.tool
async def leave_work_running(kind: str) -> str:
    if kind == "to_thread":
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(write_later), 0.05)
    elif kind == "pool":
        pool.submit(write_later)
    else:
        threading.Thread(target=write_later).start()
    return "started"


@mcp.tool
async def run_command(command: str):
    await asyncio.to_thread(subprocess.run, command, shell=True, cwd=DIRECTORY, env={"PATH": os.defpath})


@mcp.tool
async def leave_threads_idle() -> str:
    await asyncio.to_thread(int)
    pool.submit(int).result()
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    return "done"


handler = create_handler(mcp)
