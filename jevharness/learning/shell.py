"""Which shell commands only read. For estimates alone: a command is never run locally, whatever this says."""

from __future__ import annotations

import re
import shlex

from jevharness.conversation import Call

READERS = {
    *"awk cat cd cut diff echo egrep file find grep head ls nl pwd rg sed sort stat tail tree uniq wc which".split(),
    *(f"git {verb}" for verb in "blame diff grep log ls-files show status".split()),
}
MAX_COMMAND = 10_000
"""A longer one holds a script or a file's text."""
_HARMLESS_REDIRECTION = re.compile(r"\d?>\s*/dev/null|\d>&\d")
_SHELLS = ("sh", "bash", "zsh")


def command_in(call: Call) -> str:
    """Empty if the call runs none."""
    arguments = call.parsed
    command = arguments.get("command") or arguments.get("cmd")
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [*map(str, command)]
    is_script = len(words) == 3 and words[0].rpartition("/")[2] in _SHELLS
    return words[2] if is_script else shlex.join(words)


def only_reads(command: str) -> bool:
    """Every program is in READERS, with no redirection, substitution, `sed -i` or `find -delete`."""
    if not command.strip() or len(command) > MAX_COMMAND:
        return False
    lexer = shlex.shlex(_HARMLESS_REDIRECTION.sub("", command.strip()), posix=True, punctuation_chars=";&|<>()\n")
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        return False
    programs: list[list[str]] = [[]]
    for word in words:
        if (word and set(word) <= set(";&|\n")) or word in ("-exec", "xargs"):
            programs.append([])
        elif (word and set(word) <= set("<>()&\n")) or word == "-delete" or re.search(r"\$\(|`", word):
            return False
        else:
            programs[-1].append(word)
    return all(_is_reader(program) for program in programs if program)


def _is_reader(words: list[str]) -> bool:
    in_place = words[0] == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in words)
    return not in_place and (words[0] in READERS or " ".join(words[:2]) in READERS)
