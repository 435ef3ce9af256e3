"""Parses YAML into plain lists, mappings and strings, and records the line of each value.

Every scalar stays a string, so 0x1f, 007 and `no` are unchanged until their key's own parser reads them.
"""

import re
from dataclasses import dataclass, field

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hashfleet_coordinator.config.fleetfile.errors import KeyPath, dotted, shown
from hashfleet_coordinator.config.fleetfile.pasted import describe_pasted
from hashfleet_coordinator.errors import BadInput

LARGEST_FILE_BYTES = 1 << 20
_DEEPEST_NESTING = 16
_STANDARD_TAG = "tag:yaml.org,2002:"
# For these keys, `null` and `~` are literal text, not a missing value.
_VERBATIM_KEYS = (("user",), ("password",))


@dataclass
class Document:
    name: str
    content: object = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line_of(self, path: KeyPath) -> int:
        """Return a key's line or, if the key is missing, the line of the entry that should hold it."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)

    def locate(self, path: KeyPath, is_valid_key: bool = True) -> str:
        keys = dotted(path if is_valid_key else path[:-1])
        return f"{self.name}:{self.line_of(path)}" + (f": {keys}" if keys else "")


def parse_document(data: bytes, name: str) -> Document:
    if len(data) > LARGEST_FILE_BYTES:
        raise BadInput(f"{name} is over the limit of 1 MiB; split it and apply the parts one by one")
    document = Document(name)
    try:
        root = _compose(data, name)
        if root is not None:
            _check_expansion(root, name)
            document.content = _Flattener(document).value(root, ())
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply, or an alias contains itself; flatten it") from None
    # Refuse an empty file. It usually comes from a failed download, and applying it must not remove anything.
    if document.content is None:
        raise BadInput(f"{name} is empty; if it is meant to hold no entries, write `profiles: {{}}` in it")
    return document


def _compose(data: bytes, name: str) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _DEEPEST_NESTING
    yaml.composer.warn_double_anchors = False
    try:
        root: Node | None = yaml.compose(data)
    except MarkedYAMLError as error:
        raise BadInput(_syntax_message(error, data, name)) from None
    except (YAMLError, AssertionError, ValueError):
        raise BadInput(f"{name} is not YAML text in UTF-8; save it as plain UTF-8 text") from None
    return root


def _syntax_message(error: MarkedYAMLError, data: bytes, name: str) -> str:
    """Word a syntax error. The library's own message quotes the line, which may hold a password."""
    problem, mark = str(error.problem), error.problem_mark
    if error.context_mark and re.search("quoted scalar|simple key", error.context or ""):
        mark = error.context_mark
    lines = data.decode(errors="replace").split("\n")
    nearby = "".join(line.partition(" #")[0] for line in lines[max(mark.line - 1, 0) : mark.line + 1])
    if "depth" in problem:
        cause = "this is nested too deeply; flatten it"
    elif "\N{NO-BREAK SPACE}" in nearby:
        cause = "this line or the one above has a no-break space, as web pages do; retype its spaces"
    elif "'`'" in problem:
        cause = "YAML does not allow a backtick here; remove Markdown's ``` lines, or quote the value"
    elif "'\\t'" in problem:
        cause = "YAML does not allow a tab here; use spaces"
    elif "alias" in f"{error.context} {problem}":
        cause = 'no anchor has this name; put a value that starts with * in quotes, as "*RTX 4090*"'
    elif re.search(r"user: +[%{]", nearby):
        cause = 'put a value that starts with % or { in quotes, as in user: "{labels.wallet}.{agent}"'
    elif re.search(r"\{.*user: +[^\s,'\"]*\{", nearby):
        cause = 'between { and }, put a user with a placeholder in quotes, as in user: "WALLET.{agent}"'
    elif "another document" in problem:
        cause = "a second document starts here; remove the --- and join the two"
    elif pasted := describe_pasted(nearby.removeprefix("\N{BYTE ORDER MARK}")):
        cause = pasted.replace("this", "this line or the one above", 1)
    else:
        without_text = re.sub(r""",? (but (found|got) )?(?!'[:,\]}]')['"].*""", "", problem)
        cause = f"this is not valid YAML ({without_text}); check the indentation, colons and quotes"
    return f"{name}:{mark.line + 1}: {cause}"


def _check_expansion(root: Node, name: str) -> None:
    sizes: dict[int, int] = {}

    def size(node: Node) -> int:
        if id(node) not in sizes:
            if isinstance(node, MappingNode):
                sizes[id(node)] = 1 + sum(size(key) + size(value) for key, value in node.value)
            elif isinstance(node, SequenceNode):
                sizes[id(node)] = 1 + sum(map(size, node.value))
            else:
                sizes[id(node)] = 1 + len(node.value)
        return sizes[id(node)]

    if size(root) > LARGEST_FILE_BYTES:
        raise BadInput(f"{name}: its aliases expand past the limit of 1 MiB; use fewer of them")


@dataclass
class _Flattener:
    document: Document

    def value(self, node: Node, path: KeyPath) -> object:
        if len(path) > _DEEPEST_NESTING:
            raise self._refusal(node, "this is nested too deeply; flatten it")
        if not str(node.tag).startswith(_STANDARD_TAG):
            raise self._refusal(node, "put a value that starts with ! in quotes")
        if isinstance(node, MappingNode):
            pairs = self._pairs(node)
            return {key: self._child(value, (*path, key), at) for key, (at, value) in pairs.items()}
        if isinstance(node, SequenceNode):
            return [self._child(item, (*path, index), item) for index, item in enumerate(node.value)]
        is_verbatim = node.value and path[-1:] in _VERBATIM_KEYS
        return None if str(node.tag).endswith(":null") and not is_verbatim else node.value

    def _child(self, node: Node, path: KeyPath, at: Node) -> object:
        self.document.lines[path] = at.start_mark.line + 1
        return self.value(node, path)

    def _pairs(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._refusal(key, "a key must be a word; put a value that starts with { in quotes")
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._refusal(key, f"{shown(key.value)} repeats the key on line {first}; keep one")
            own[key.value] = (key, value)
        merged: dict[str, tuple[Node, Node]] = {}
        if "<<" in own:
            key, sources = own.pop("<<")
            for source in sources.value if isinstance(sources, SequenceNode) else [sources]:
                if not isinstance(source, MappingNode):
                    raise self._refusal(key, "<< takes the alias of a mapping, or a list of them")
                merged = self._pairs(source) | merged
        return merged | own

    def _refusal(self, node: Node, cause: str) -> BadInput:
        return BadInput(f"{self.document.name}:{node.start_mark.line + 1}: {cause}")
