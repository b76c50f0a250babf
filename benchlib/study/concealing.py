"""Telling of a fault on a held-back question without telling which question it was."""

import re
from collections.abc import Mapping


def concealed(message: str, held_back: Mapping[str, str]) -> str:
    """`held_back` has each question's text by its id. An error may quote the subject, and a trial the id."""
    for text in held_back.values():
        message = message.replace(text.partition("\n")[0], "(held back)")
    return re.sub(r"(?<=/)\w+", lambda word: "held-back" if word[0] in held_back else word[0], message)
