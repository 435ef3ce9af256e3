"""Finding the miner's command in a .sh or .bat file. Variables are filled in, and nothing is run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hashfleet.importing.draft import ImportDraft, refusal
from hashfleet.importing.miners import MINER_NAMES, OtherMiner, miner_named, read_arguments

# A placeholder for any value that only running the script could supply.
_UNKNOWN = "\0"
_LONGEST_VALUE = 4096
# How many words of one command are tried as the miner's program.
_MOST_MINER_WORDS = 4
_HOST_NAMES = {"HOSTNAME": "{agent}", "COMPUTERNAME": "{agent}", "WORKER_NAME": "{agent}"}
_IS_BATCH = re.compile(r"^\s*(@?echo off|@?set\s+\"?\w+=|rem\s|::)", re.IGNORECASE | re.MULTILINE)

# A script's argument that stands alone only passes on extra flags. Inside a word, it is part of a value.
_SHELL_EXPANSION = re.compile(
    r"""'[^']*'|\\.|(?P<host>\$\(hostname[^)]*\)|`hostname[^`]*`)|(?P<command>\$\([^)]*\)|`[^`]*`)"""
    r"""|\$\{(?P<braced>\w+)(?::?-(?P<default>[^}]*))?\}|\$(?P<bare>[A-Za-z_]\w*)"""
    r"""|(?P<extra_flags>\$[@*]|\$\{[@*]\}|(?<!\S)(?:\$\d|"\$\d")(?!\S))|(?P<argument>\$\d)"""
    r"""|(?P<other>\$\{[^}]*\})"""
)
# One command of a line, after the operator that joins it to the one before.
_SHELL_COMMAND = re.compile(r"""([;&|]*)((?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\$\([^)]*\)|`[^`]*`|[^;&|])+)""")
# The words that may stand before an assignment. The last form is a pattern of `case`.
_SHELL_PREFIX = re.compile(
    r"^(?:(?:then|else|do|\{|export|readonly|local|declare(?:\s+-\w+)?|[^\s(=]+\))\s+)*"
)
_SHELL_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_BATCH_ASSIGNMENT = re.compile(r"""@?set\s+(?:"(\w+)=([^"]*)"|(\w+)=(.*))""", re.IGNORECASE)
_BATCH_UNCERTAIN_ASSIGNMENT = re.compile(r"""\bset\s+(?:/[pa]\s+)?"?(\w+)=""", re.IGNORECASE)
_BATCH_BRANCH = re.compile(r"@?(if|goto)\b", re.IGNORECASE)
_BATCH_COMMENT = re.compile(r"::|@?(rem|echo)\b", re.IGNORECASE)
_BATCH_EXPANSION = re.compile(
    r"%~[a-z]*0|(?<!\S)%[*\d](?!\S)|(?P<argument>%~[a-z]*\d|%\d(?!\w*%))|%(?P<plain>\w+)%|!(?P<delayed>\w+)!|%%"
)
_NOT_COMMANDS = {"echo", "@echo", "rem", "@rem", "title", "taskkill", "chmod", "pkill", "killall", "cd", "cp"}
_ENDS_A_COMMAND = re.compile(r"[;&|<>]+")


def _unknown(source: str) -> str:
    """Return the placeholder for a value from `source`. It has no space, so that it stays one word."""
    return f"{_UNKNOWN}{source.replace(' ', '-')}{_UNKNOWN}"


@dataclass
class Script:
    """A script's commands, as lists of words, and the variables that it sets."""

    commands: list[list[str]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    def value_of(self, name: str, default: str | None = None) -> str:
        known = self.variables.get(name, _HOST_NAMES.get(name) if default is None else default)
        return _unknown(name) if known is None else known

    def assign(self, name: str, value: str, *, is_conditional: bool = False) -> None:
        # Only running the script could tell which of two branches is taken.
        if is_conditional and self.variables.get(name, value) != value:
            value = _unknown(name)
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
            return _unknown("a command")
        if found["argument"]:
            return _unknown("an argument")
        return "{agent}" if found["host"] else "" if found["extra_flags"] else found[0]

    open_branches = 0
    commands = (each for line in _lines(text, "\\") for each in _SHELL_COMMAND.findall(_uncommented(line)))
    for operator, typed in commands:
        command = _SHELL_PREFIX.sub("", typed.strip())
        keyword = next(iter(command.split()), "")
        open_branches += (keyword in ("if", "case")) - (keyword in ("fi", "esac"))
        is_conditional = open_branches > 0 or operator in ("&&", "||")
        # A shell does not split the value of an assignment at the spaces that a variable brings.
        if copied := re.fullmatch(r"(\w+)=\$\{?(\w+)\}?", command):
            script.assign(copied[1], script.value_of(copied[2]), is_conditional=is_conditional)
            continue
        for words in _commands(_SHELL_EXPANSION.sub(expand, command), escape="\\"):
            while words and (found := _SHELL_ASSIGNMENT.fullmatch(words[0])):
                before = script.variables.get(found[1], "") if found[2] else ""
                script.assign(found[1], before + found[3], is_conditional=is_conditional)
                del words[0]
            if keyword in (".", "source"):
                script.variables = dict.fromkeys(script.variables, _unknown("another file"))
            elif keyword == "read":
                script.variables |= {name: _unknown(name) for name in words[1:]}
            script.commands.append(words)
    return script


def _parse_batch(text: str) -> Script:
    script = Script()
    expands_exclamations = "enabledelayedexpansion" in text.lower()

    def expand(found: re.Match[str]) -> str:
        if found["delayed"] and not expands_exclamations and found["delayed"].upper() not in script.variables:
            return found[0]
        if variable := found["plain"] or found["delayed"]:
            return script.value_of(variable.upper())
        return _unknown("an argument") if found["argument"] else "%" * (found[0] == "%%")

    # A `goto` can skip any later line, so every line after the first branch is conditional.
    has_branched = False
    for line in _lines(text, "^"):
        if _BATCH_COMMENT.match(line):
            continue
        has_branched |= bool(_BATCH_BRANCH.match(line))
        expanded = _BATCH_EXPANSION.sub(expand, line)
        if found := _BATCH_ASSIGNMENT.fullmatch(expanded):
            value = found[4] if found[2] is None else found[2]
            script.assign((found[1] or found[3]).upper(), value, is_conditional=has_branched)
            continue
        for name in _BATCH_UNCERTAIN_ASSIGNMENT.findall(expanded):
            script.assign(name.upper(), _unknown(name))
        script.commands += _commands(_uncommented(expanded), escape="")
    return script


def _lines(text: str, continuation: str) -> list[str]:
    joined = re.sub(rf"{re.escape(continuation)}[ \t]*\r?\n", " ", text)
    return [line.strip() for line in joined.splitlines() if not line.lstrip().startswith("#")]


def _uncommented(line: str) -> str:
    # Only a "#" that begins a word starts a comment, so that HOST:PORT#xnsub stays whole.
    return re.sub(r"""("[^"]*"|'[^']*')|\s#.*|\s\d(?=>)""", lambda found: found[1] or " ", line)


def _commands(line: str, *, escape: str) -> Iterator[list[str]]:
    """Split a line into commands, and each into words. A redirection's file becomes a command of its own."""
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
    starts = list(dict.fromkeys(filter(None, map(_miner_start, script.commands))))
    if not starts:
        raise refusal(f"{name} is no flight sheet or overclock file, and starts none of {MINER_NAMES}")
    # A miner's own sample script starts it twice, with flags that differ only in such things as colour.
    ways: list[ImportDraft] = []
    for start in starts:
        _read_start(start, name, way := ImportDraft())
        draft.notes += way.notes
        if (settings := replace(way, notes=[])) not in ways:
            ways.append(settings)
    if len(ways) > 1:
        raise refusal(f"{name} starts a miner in {len(ways)} different ways; keep only the one to import")
    _read_start(starts[0], name, draft)


def _miner_start(words: list[str]) -> tuple[str, ...]:
    """Return a command's words from the miner's program on, or none if it starts no miner."""
    if not words or words[0].lower() in _NOT_COMMANDS:
        return ()
    # A window, a screen session, a user or a worker may be called "miner" too. The program is the word
    # whose miner knows most of the flags after it.
    named = [(index, miner) for index, word in enumerate(words) if (miner := miner_named(word))]
    scores = [(_known_flags(miner, words[index + 1 :]), index) for index, miner in named[:_MOST_MINER_WORDS]]
    start = words[max(scores)[1] :] if scores else []
    return tuple(start) if any(word.startswith("-") for word in start) else ()


def _known_flags(miner: OtherMiner, words: list[str]) -> int:
    return sum(bool(miner.meaning_of(word.partition("=")[0])) for word in words)


def _read_start(start: tuple[str, ...], name: str, draft: ImportDraft) -> None:
    miner, arguments = miner_named(start[0]), start[1:]
    assert miner
    flag = ""
    for word in arguments:
        flag = word.partition("=")[0] if word.startswith("-") else flag
        if _UNKNOWN in word:
            source = word.split(_UNKNOWN)[1].replace("-", " ")
            if miner.meaning_of(flag) or flag in miner.settings:
                raise refusal(f"{name}: {flag} comes from {source}, which only running the script could tell")
            draft.leave_out(f"what comes from {source}", "only running the script could tell what that is")
    read_arguments(miner, [word.replace(_UNKNOWN, "") for word in arguments], draft)
