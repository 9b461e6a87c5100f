"""What IPython shows for our errors, in place of a traceback through our own code."""

from __future__ import annotations

import re
import traceback

from sciduck_nb.display.progress import running_shell
from sciduck_nb.storage.urls import may_hold_credentials

_PLUMBING = ("sciduck_nb", "IPython", "ipykernel", "concurrent", "contextlib", "decorator")
_RED, _PLAIN = "\x1b[31m", "\x1b[0m"


def short_traceback(error: BaseException) -> list[str]:
    """The user's own calls, then the message. `%xmode Verbose` brings back the whole traceback."""
    shell = running_shell()
    if shell.InteractiveTB.mode == "Verbose":
        return shell.InteractiveTB.structured_traceback(type(error), error, error.__traceback__)
    lines = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        code = traceback.FrameSummary(file, number, "").line or ""
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING and "_magic('scisql'" not in code:
            where = " ".join(shell.compile.format_code_name(file) or ("File", file))
            lines.append(f"{where}, line {number}" + ("" if may_hold_credentials(code) else f": {code}"))
    red, plain = ("", "") if shell.colors.lower() == "nocolor" else (_RED, _PLAIN)
    message = re.sub(r"(?m)\^+$", lambda marks: f"{red}{marks[0]}{plain}", str(error))
    return [*lines, f"{red}{type(error).__name__}{plain}: {message}", *getattr(error, "__notes__", ())]
