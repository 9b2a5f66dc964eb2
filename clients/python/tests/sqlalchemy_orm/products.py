"""The tests' table, and statements on it."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import func, select, update
from sqlmodel import Field, SQLModel

from servers import PATIENCE

SNAPSHOT = {"isolation_level": "REPEATABLE READ"}


class Product(SQLModel, table=True):
    id: str = Field(primary_key=True)
    name: str


def elsewhere(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result(PATIENCE)


def renaming(key, name):
    return update(Product).where(Product.id == key).values(name=name)


def renaming_in_a_query(key, name):
    return select(func.renamed(Product.id, name)).where(Product.id == key)
