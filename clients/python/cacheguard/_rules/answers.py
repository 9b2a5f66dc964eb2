"""Tells a loader's answers, such as "not found" and "forbidden", from its failures."""

import sys

# A module, a class of its own, and the attribute with the HTTP status if the class has 5xx too.
_ANSWERS = (
    ("aiohttp.web_exceptions", "HTTPException", "status_code"),
    ("django.core.exceptions", "BadRequest", None),
    ("django.core.exceptions", "ObjectDoesNotExist", None),
    ("django.core.exceptions", "PermissionDenied", None),
    ("django.core.exceptions", "SuspiciousOperation", None),
    ("django.core.exceptions", "ValidationError", None),
    ("django.http", "Http404", None),
    ("fastapi.exceptions", "RequestValidationError", None),
    ("litestar.exceptions", "HTTPException", "status_code"),
    ("ninja.errors", "HttpError", "status_code"),
    ("ninja.errors", "ValidationError", None),
    ("rest_framework.exceptions", "APIException", "status_code"),
    ("sqlalchemy.exc", "NoResultFound", None),
    ("starlette.exceptions", "HTTPException", "status_code"),
    ("werkzeug.exceptions", "HTTPException", "code"),
)


def is_answer(error: Exception) -> bool:
    """A framework that the application has not imported cannot have raised it."""
    for module, name, status in _ANSWERS:
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            return status is None or (getattr(error, status, None) or 0) < 500
    return False
