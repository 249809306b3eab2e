"""An abort ends the query too: it keeps no lock, and its write never lands."""

import asyncio
import importlib
import multiprocessing
import sqlite3
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress

import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy

from agents_sdk import SessionAborted
from support.aborting import abort_job
from support.waiting import until, wait_for

BLOCKED = "UPDATE stock SET count = 99 WHERE id = 1"


class Stock:
    """Two rows, of which another transaction has locked the first."""

    def __init__(self, postgres, url):
        self.url, self.look, self.holder = url, postgres.connect(url), postgres.connect(url)
        self.look.execute("CREATE TABLE stock AS SELECT generate_series(1, 2) AS id, 0 AS count")
        self.holder.execute("BEGIN")
        self.holder.execute("UPDATE stock SET count = 1 WHERE id = 1")

    def waiters(self):
        blocked = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
        return self.look.execute(blocked, [self.holder.info.backend_pid]).fetchone()[0]

    def assert_untouched(self):
        assert not self.waiters()
        self.look.execute("SELECT * FROM stock WHERE id = 2 FOR UPDATE NOWAIT")
        self.holder.execute("COMMIT")
        rows = self.look.execute("SELECT count FROM stock ORDER BY id FOR UPDATE").fetchall()
        assert rows == [(1,), (0,)]


@pytest.fixture
def stock(postgres, postgres_url):
    found = Stock(postgres, postgres_url)
    with found.look, found.holder:
        yield found


@pytest.mark.parametrize("where", ["worker", "main"])
@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_sqlalchemy_s_update_is_cancelled(wd, operator, stock, driver, autocommit, where):
    url = stock.url.replace("postgresql", f"postgresql+{driver}")
    engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT" if autocommit else None)

    def update():
        with engine.begin() as connection:
            if not autocommit:
                connection.exec_driver_sql("UPDATE stock SET count = 99 WHERE id = 2")
            connection.exec_driver_sql(BLOCKED)

    abort_job(wd, operator, update, lambda: wait_for(stock.waiters), where)
    stock.assert_untouched()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    engine.dispose()


@pytest.mark.parametrize("where", ["worker", "main"])
@pytest.mark.parametrize("driver", [psycopg2, psycopg])
def test_code_that_retries_the_cancelled_query_is_stopped(wd, operator, stock, driver, where):
    with closing(driver.connect(stock.url)) as connection:
        connection.autocommit = True

        def retry():
            while True:
                with suppress(Exception):
                    connection.cursor().execute(BLOCKED)

        abort_job(wd, operator, retry, lambda: wait_for(stock.waiters), where)
        stock.assert_untouched()


def update_in_autocommit(driver, url):
    with closing(importlib.import_module(driver).connect(url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(BLOCKED)


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_process_job_s_update_is_cancelled(wd, operator, stock, driver):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        update = lambda: pool.submit(update_in_autocommit, driver, stock.url).result()  # noqa: E731
        abort_job(wd, operator, update, lambda: wait_for(stock.waiters), "main")
        stock.assert_untouched()


async def with_asyncpg(url):
    plain, _, options = url.partition("?options=-csearch_path%3D")
    return await asyncpg.connect(plain, server_settings={"search_path": options})


async def with_psycopg(url):
    return await psycopg.AsyncConnection.connect(url, autocommit=True)


@pytest.mark.parametrize("connect", [with_asyncpg, with_psycopg])
async def test_an_async_driver_s_update_is_cancelled(wd, operator, stock, connect):
    connection, s = await connect(stock.url), wd.session()

    async def update():
        async with s:
            await connection.execute(BLOCKED)

    updating = asyncio.create_task(update())
    await until(stock.waiters)
    operator.abort(s)
    with pytest.raises(SessionAborted):
        await updating
    (report,) = await until(lambda: operator.reports("aborted"))
    assert report["leftRunning"] == []
    await until(lambda: not stock.waiters())
    stock.assert_untouched()
    await connection.execute("SELECT 1")
    await connection.close()


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


class Store:
    def __init__(self):
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)

    def through_an_attribute(self):
        self.connection.execute(ENDLESS).fetchall()

    def through_a_cursor(self):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(ENDLESS)

    def while_iterating(self):
        for _ in self.connection.execute(f"SELECT 1 UNION ALL SELECT * FROM ({ENDLESS})"):
            pass

    def in_a_retry_loop(self):
        while True:
            try:
                self.connection.execute(ENDLESS)
            except sqlite3.Error:
                continue

    def with_no_name(self):
        sqlite3.connect(":memory:").execute(ENDLESS)

    def through_sqlalchemy(self):
        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: self.connection)
        engine.connect().exec_driver_sql(ENDLESS)


@pytest.mark.parametrize("where", ["worker", "main"])
@pytest.mark.parametrize("way", [name for name in vars(Store) if not name.startswith("_")])
def test_an_endless_sqlite_query_is_interrupted(wd, operator, way, where):
    store, other, outcome = Store(), Store(), []

    def healthy():
        try:
            other.through_an_attribute()
        except sqlite3.OperationalError:
            outcome.append("interrupted")

    (neighbour := threading.Thread(target=healthy)).start()
    try:
        abort_job(wd, operator, getattr(store, way), where=where)
        assert not outcome
    finally:
        other.connection.interrupt()
        neighbour.join()
    if way != "through_sqlalchemy":  # It closes a connection that was interrupted.
        assert store.connection.execute("SELECT 1").fetchone() == (1,)


def test_one_that_only_waits_for_a_connection_interrupts_nobody(make_watchdog, operator):
    store, began = Store(), threading.Event()
    # Prepared beforehand, since Python may keep the GIL while it waits to prepare one.
    store.connection.execute("SELECT 1").fetchall()
    store.connection.set_trace_callback(lambda _: began.set())
    with ThreadPoolExecutor() as pool:
        healthy = pool.submit(store.through_an_attribute)
        began.wait()
        try:
            with pytest.raises(SessionAborted), make_watchdog(abort_grace=1).session() as s:
                job = pool.submit(lambda: store.connection.execute("SELECT 1"))
                wait_for(job.running)
                operator.abort(s)
                job.result()
            operator.wait("failed")
            assert not healthy.done()
        finally:
            store.connection.interrupt()
