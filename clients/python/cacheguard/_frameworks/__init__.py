"""Tells the rules about the transactions of Django and SQLAlchemy, if the application has them."""

from importlib import import_module
from types import ModuleType

from .patching import once_imported


def _watch_django(_: ModuleType) -> None:
    if import_module("django").VERSION >= (4, 2):
        import_module(".django_orm", __name__)


def _watch_sqlalchemy(orm: ModuleType) -> None:
    if hasattr(orm, "SessionTransactionOrigin"):  # It came with 2.0.
        import_module(".sqlalchemy_orm", __name__)


once_imported("django.db.backends.base.base", _watch_django)
once_imported("sqlalchemy.orm", _watch_sqlalchemy)
