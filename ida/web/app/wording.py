"""Messages in the app's words. A sentence that names a command or a flag gives way to one that
names the app's own control, or else is left out."""

import re

from ida.console import log
from ida.errors import IdaError, is_disk_full

_OF_THE_TERMINAL = re.compile(r"(?<![\w-])--[a-z]{3}|`ida |(?:^|: )ida [a-z]+ ")
_QUOTED = re.compile(r"(?<!\w)'[^']*'(?!\w)")
_SENTENCE_END = re.compile(r"(?<=[.:]) (?=[A-Z])")
_INSTEAD = {
    "even with --skip-unreadable": "None of them can be read, so mend them.",
    "--skip-unreadable": "Mend them, or tick “Go on without the images that cannot be read”.",
    "--conflicts": "Settle them in Review.",
    "--suspects": "Look at them in Review.",
    "--withdraw": "You can withdraw a labeller in Review.",
    "--add": "You can keep, rename or drop it in Review.",
    "If it does hold them": "If it does hold them, give a few of each their class in Browse.",
    "--unknown": "In Browse, give such images a new class or “None of these”.",
    "--drop-certificate": "Prove its error and register it again, or promote it without the proof.",
    "A better model would": "A better model would change this: teach it, and register it again.",
    "--check": "Label more random images in Check.",
    "ida certify": "Prove its error again in Ship.",
    "ida adapt --register": "Register the model first.",
    "ida adapt SOURCE TARGET": "Name the source and the target again.",
    "--root": "Keep the table beside its images, or write whole paths in it.",
    "--backbone": "Crop them to the object.",
    "--name": "Give it a name of its own, of letters, digits, '-', '_' and '.'.",
}
"""By words of the sentence that is replaced. The first that fits counts."""


def in_app(message: str) -> str:
    return "\n".join(filter(None, map(_line, message.split("\n"))))


def _line(line: str) -> str:
    if line.startswith("  "):  # a file, or an answer
        return line
    return " ".join(dict.fromkeys(filter(None, map(_sentence, _SENTENCE_END.split(line)))))


def _sentence(sentence: str) -> str:
    # The user's own names stand in quotes, and may look like anything.
    own_words = _QUOTED.sub("", sentence)
    if not _OF_THE_TERMINAL.search(own_words):
        return sentence
    return next((text for words, text in _INSTEAD.items() if words in own_words), "")


def explained(error: Exception) -> str:
    if isinstance(error, IdaError):
        return in_app(str(error)) or "That cannot be done here. The app's terminal has the details."
    if is_disk_full(error):
        return "The disk is full. Free some room, and try again."
    if isinstance(error, OSError) and error.filename is not None:
        return f"Cannot use '{error.filename}': {error.strerror}. Mend that, and try again."
    log.error("This is a fault in ida.", exc_info=error)
    return f"Something failed in ida ({type(error).__name__}). Its terminal has the details."
