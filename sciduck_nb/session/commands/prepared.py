"""PREPARE and EXECUTE over sources. The text is kept, and resolved afresh each time it runs."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from sciduck_nb.errors import SqlError
from sciduck_nb.session.commands import DONE, Request
from sciduck_nb.sql import tree
from sciduck_nb.sql.tokens import between_commas, parameters, replace_parameters, tokenize
from sciduck_nb.tables import fold_case

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result


def handle(request: Request) -> str | Result | None:
    tokens, prepared = request.tokens, request.catalog.state.setdefault("prepared", {})
    if request.starts_with("prepare") and len(tokens) > 3:
        body = next((after for token, after in itertools.pairwise(tokens) if token.word == "as"), None)
        if body is not None:
            request.catalog.engine.connection.extract_statements(request.text)
            prepared[fold_case(tokens[1].value)] = request.text[body.start :], request.names
            return DONE
    if request.starts_with("deallocate") and prepared.pop(fold_case(tokens[-1].value), None):
        return DONE
    if request.starts_with("execute") and len(tokens) > 1 and fold_case(tokens[1].value) in prepared:
        text, names = prepared[fold_case(tokens[1].value)]
        arguments = _arguments(request)
        wanted = {fold_case(name) for _, _, name in parameters(tokenize(text))}
        if wanted != arguments.keys():
            raise SqlError(f"{tokens[1].value} takes the parameters {sorted(wanted)}, not {sorted(arguments)}.")
        filled = replace_parameters(text, lambda name: f"({arguments[fold_case(name)]})")
        return request.sql_with(filled, replace(request.names, tables=names.tables, namespace=names.namespace))
    return None


def _arguments(request: Request) -> dict[str, str]:
    arguments = {}
    for number, item in enumerate(between_commas(request.tokens, 2) if len(request.tokens) > 2 else (), 1):
        is_named = len(item) > 2 and item[1].text in (":=", "=>")
        text = request.text[item[2 if is_named else 0].start : item[-1].stop]
        tree.parse(f"SELECT {text}")
        arguments[fold_case(item[0].value) if is_named else str(number)] = text
    return arguments
