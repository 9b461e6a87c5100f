"""Scripts written for the compiled extensions run unchanged: there is nothing to install or load."""

from sciduck_nb import formats
from sciduck_nb.session.commands import DONE, Request

_BUILT_IN = {"zarr", "h5db", "hailing_ducks"}


def handle(request: Request) -> str | None:
    tokens = request.tokens[1:] if request.starts_with("force") else request.tokens
    if len(tokens) < 2:
        return None
    if tokens[0].word in ("install", "load") and tokens[1].value.lower() in _BUILT_IN:
        return DONE
    if tokens[0].word == "call" and formats.table_function(tokens[1].value.lower()):
        return f"FROM {request.text[tokens[1].start :]}"
    return None
