"""Finding the miner's command in a .sh or .bat file. Variables are filled in, and nothing is run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from hashfleet.importing.draft import ImportDraft, refusal
from hashfleet.importing.miners import MINER_NAMES, miner_named, read_arguments

# A placeholder for any value that only running the script could supply.
_UNKNOWN = "\0"
_LONGEST_VALUE = 4096
_HOST_NAMES = {"HOSTNAME": "{agent}", "COMPUTERNAME": "{agent}", "WORKER_NAME": "{agent}"}
_IS_BATCH = re.compile(r"^\s*(@?echo off|@?set\s+\"?\w+=|rem\s|::)", re.IGNORECASE | re.MULTILINE)

_SHELL_EXPANSION = re.compile(
    r"""'[^']*'|\\.|(?P<host>\$\(hostname[^)]*\)|`hostname[^`]*`)|(?P<command>\$\([^)]*\)|`[^`]*`)"""
    r"""|\$\{(?P<braced>\w+)(?::?-(?P<default>[^}]*))?\}|\$(?P<bare>[A-Za-z_]\w*)|(?P<arguments>\$[@*\d])"""
    r"""|(?P<other>\$\{[^}]*\})"""
)
_SHELL_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_BATCH_ASSIGNMENT = re.compile(r"""@?set\s+(?:"(\w+)=([^"]*)"|(\w+)=(.*))""", re.IGNORECASE)
_BATCH_EXPANSION = re.compile(r"%~\w*\d|%[*\d](?!\w*%)|%(\w+)%|!(\w+)!(?=\s|$)|%%")
_NOT_COMMANDS = {"echo", "@echo", "rem", "@rem", "title", "taskkill", "chmod", "pkill", "killall", "cd", "cp"}
_ENDS_A_COMMAND = re.compile(r"[;&|<>]+")


@dataclass
class Script:
    """A script's commands, as lists of words, and the variables that it sets."""

    commands: list[list[str]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    def value_of(self, name: str, default: str | None = None) -> str:
        known = self.variables.get(name, _HOST_NAMES.get(name) if default is None else default)
        return f"{_UNKNOWN}{name}{_UNKNOWN}" if known is None else known

    def assign(self, name: str, value: str) -> None:
        # A variable that is defined in terms of itself can double at each line.
        if len(value) > _LONGEST_VALUE:
            raise refusal(f"the variable {name} is over {_LONGEST_VALUE} characters long")
        self.variables[name] = value


def parse_script(text: str, name: str) -> Script:
    is_batch = name.lower().endswith((".bat", ".cmd")) or (
        not name.lower().endswith(".sh") and bool(_IS_BATCH.search(text))
    )
    return _parse_batch(text) if is_batch else _parse_shell(text)


def _parse_shell(text: str) -> Script:
    script = Script()

    def expand(found: re.Match[str]) -> str:
        if variable := found["braced"] or found["bare"]:
            # The value is about to be split into words, and its own quotes must survive that.
            return re.sub(r"""(["'\\])""", r"\\\1", script.value_of(variable, found["default"]))
        if found["command"] or found["other"]:
            return f"{_UNKNOWN}a-command{_UNKNOWN}"
        return "{agent}" if found["host"] else "" if found["arguments"] else found[0]

    for line in _lines(text, "\\"):
        assignment = _SHELL_ASSIGNMENT.match(line.removeprefix("export "))
        expanded = _SHELL_EXPANSION.sub(expand, line)
        # A shell does not split the value of an assignment at the spaces that a variable brings.
        if assignment and re.fullmatch(r"\$\{?\w+\}?", assignment[2]):
            script.assign(assignment[1], script.value_of(assignment[2].strip("${}")))
            continue
        for words in _commands(expanded, escape="\\"):
            words = words[words[0] == "export" :]
            while words and (found := _SHELL_ASSIGNMENT.fullmatch(words[0])):
                script.assign(found[1], found[2])
                del words[0]
            script.commands.append(words)
    return script


def _parse_batch(text: str) -> Script:
    script = Script()

    def expand(found: re.Match[str]) -> str:
        variable = found[1] or found[2]
        return script.value_of(variable.upper()) if variable else "%" * (found[0] == "%%")

    for line in _lines(text, "^"):
        expanded = _BATCH_EXPANSION.sub(expand, line)
        if found := _BATCH_ASSIGNMENT.fullmatch(expanded):
            script.assign((found[1] or found[3]).upper(), found[4] if found[2] is None else found[2])
        elif not line.startswith("::"):
            script.commands += _commands(expanded, escape="")
    return script


def _lines(text: str, continuation: str) -> list[str]:
    joined = re.sub(rf"{re.escape(continuation)}[ \t]*\r?\n", " ", text)
    return [line.strip() for line in joined.splitlines() if not line.lstrip().startswith("#")]


def _commands(line: str, *, escape: str) -> Iterator[list[str]]:
    """Split a line into commands, and each into words. A redirection's file becomes a command of its own."""
    # Only a "#" that begins a word starts a comment, so that HOST:PORT#xnsub stays whole.
    line = re.sub(r"""("[^"]*"|'[^']*')|\s#.*|\s\d(?=>)""", lambda found: found[1] or " ", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", escape
    lexer.quotes = "'\"" if escape else '"'
    try:
        tokens = list(lexer)
    except ValueError:
        if any(map(miner_named, line.replace('"', " ").split())) and " -" in line:
            raise refusal("the miner's command has a quote that is never closed") from None
        return
    words: list[str] = []
    for token in [*tokens, ";"]:
        if not _ENDS_A_COMMAND.fullmatch(token):
            words += [token] if token else []
        elif words:
            yield words
            words = []


def read_script(script: Script, name: str, draft: ImportDraft) -> None:
    """Add the settings of the one miner that a script starts to `draft`."""
    found = {}
    for words in script.commands:
        start = next((index for index, word in enumerate(words) if miner_named(word)), None)
        if start is None or words[0].lower() in _NOT_COMMANDS:
            continue
        if any(word.startswith("-") for word in words[start + 1 :]):
            found[tuple(words[start + 1 :])] = miner_named(words[start])
    if not found:
        raise refusal(f"{name} is no flight sheet or overclock file, and starts none of {MINER_NAMES}")
    if len(found) > 1:
        raise refusal(f"{name} starts a miner in {len(found)} different ways; keep only the one to import")
    [(arguments, miner)] = found.items()
    assert miner
    flag = ""
    for word in arguments:
        flag = word.partition("=")[0] if word.startswith("-") else flag
        if _UNKNOWN in word and (miner.meaning_of(flag) or flag in miner.settings):
            source = word.split(_UNKNOWN)[1].replace("-", " ")
            raise refusal(f"{name}: {flag} comes from {source}, which only running the script could tell")
    read_arguments(miner, [word.replace(_UNKNOWN, "") for word in arguments], draft)
