"""The calendars of climate models. They are a column type that several formats share, so nothing is opened here."""

from sciduck_nb.formats import Format

FORMAT = Format(__name__)
