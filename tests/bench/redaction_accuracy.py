"""How much redaction finds in other people's samples, and how much source code it alters. See docs/views.md.

python tests/bench/redaction_accuracy.py gitleaks SOURCE_TREE    the unpacked source of gitleaks 8.16
python tests/bench/redaction_accuracy.py kingfisher RULES.json   from `kingfisher rules list --format json`
python tests/bench/redaction_accuracy.py source FOLDER...        any source trees

With `-v` it prints altered lines, and the misses among every other sample, so that the rest stay unseen.
A scanner's patterns serve only to say which part of its sample is
the secret. A sample counts as hidden when no 12 characters in a row of that part are left.
"""

import ast
import json
import random
import re
import sys
from pathlib import Path
from re import _parser as regex_parser

from homing_pigeon.disclosure.redaction import Redactor

REDACTOR = Redactor()
DICE = random.Random(1)
SUFFIXES = {
    ".py",
    ".js",
    ".ts",
    ".go",
    ".c",
    ".h",
    ".pm",
    ".pl",
    ".sh",
    ".rb",
    ".rs",
    ".java",
    ".yml",
    ".yaml",
    ".toml",
}
GO_STRING = r'`[^`]*`|"(?:[^"\\\n]|\\.)*"'


def is_hidden(sample, secret):
    shown = REDACTOR.text(sample)
    return not any(secret[at : at + 12] in shown for at in range(max(1, len(secret) - 11)))


def generate(parsed):
    """A random string that matches a parsed regular expression."""
    text = ""
    for kind, value in parsed:
        match kind.name:
            case "LITERAL":
                text += chr(value)
            case "IN":
                ranges = [item if each.name == "RANGE" else (item, item) for each, item in value]
                text += chr(DICE.choice([code for low, high in ranges for code in range(low, high + 1)]))
            case "MAX_REPEAT":
                count = DICE.randint(value[0], min(value[1], value[0] + 10))
                text += "".join(generate(value[2]) for _ in range(count))
            case "SUBPATTERN":
                text += generate(value[3])
            case "BRANCH":
                text += generate(DICE.choice(value[1]))
    return text


def go_value(node, helpers, made):
    """The value of a Go expression that joins strings and calls gitleaks' sample generators."""
    match node:
        case ast.Constant():
            return node.value
        case ast.BinOp():
            return go_value(node.left, helpers, made) + go_value(node.right, helpers, made)
        case ast.Call():
            name, arguments = ast.unparse(node.func), [go_value(each, helpers, made) for each in node.args]
            if name == "secrets.NewSecret":
                made.append(generate(regex_parser.parse(arguments[0])))
                return made[-1]
            if name == "generateSampleSecret":
                made.append(arguments[1])
            return arguments[0] % tuple(arguments[1:]) if name == "fmt.Sprintf" else helpers[name] % tuple(arguments)
    raise KeyError(ast.unparse(node))


def gitleaks_samples(tree):
    """Each true positive that gitleaks checks its rules with, but for those that it builds from variables."""

    def as_python(found):
        return "" if found[0].startswith("//") else repr(found[0][1:-1]) if found[0][0] == "`" else found[0]

    folder = Path(tree, "cmd/generate/config/rules")
    returned = re.findall(
        rf"func (\w+)\(.*\n\treturn (?:fmt.Sprintf\()?({GO_STRING})", (folder / "rule.go").read_text()
    )
    helpers = {name: text[1:-1].replace('\\"', '"') for name, text in returned}
    for path in sorted(folder.glob("*.go")):
        source = re.sub(rf"{GO_STRING}|//.*", as_python, path.read_text())
        for listed in re.findall(r"tps := \[\]string\{(.*?)\} *(?=\n\s*(?:return|fps|\w+ :=))", source, re.DOTALL):
            for node in ast.parse(f"[{listed}]", mode="eval").body.elts:
                made = []
                try:
                    sample = go_value(node, helpers, made)
                except KeyError:
                    continue
                literal = re.search(r"(?<=-\n).+|\w{8}:\w{8}", sample)
                words = made or ([literal[0].split(":")[-1]] if literal else re.findall(r"[\w.-]+", sample))
                yield path.stem, sample, max(words, key=len)


def kingfisher_samples(listing):
    """The first example of each rule that Kingfisher reports."""
    for rule in json.loads(Path(listing).read_text()):
        if rule["visible"] and rule["examples"]:
            try:
                found = re.search(rule["pattern"], rule["examples"][0])
            except re.error:  # syntax that Python lacks
                continue
            if found and (secret := max(filter(None, found.groups()), key=len, default=None)):
                yield rule["id"], rule["examples"][0], secret


def report_samples(samples, verbose):
    results = [(name, sample, is_hidden(sample, secret)) for name, sample, secret in samples]
    for name, sample, hidden in results[::2]:
        if verbose and not hidden:
            print(f"{name}: {sample[:150]!r}")
    for part, some in (("all samples", results), ("the half whose misses are never printed", results[1::2])):
        print(f"{sum(hidden for *_, hidden in some)} of {len(some)} hidden, of {part}")


def report_source(folders, verbose):
    files = altered = 0
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*")):
        if path.suffix in SUFFIXES and path.is_file() and path.stat().st_size < 1_000_000:
            data = path.read_bytes()
            found = REDACTOR.find(data)
            files, altered = files + 1, altered + bool(found)
            for secret in found[:2] if verbose else ():
                before = data[max(0, secret.start - 45) : secret.start].rpartition(b"\n")[2].lstrip()
                print(path, secret.family, before, data[secret.start : secret.end][:60])
    print(f"{altered} of {files} files altered")


if __name__ == "__main__":
    kind, *paths = (argument for argument in sys.argv[1:] if argument != "-v")
    if kind == "source":
        report_source(paths, "-v" in sys.argv)
    else:
        report_samples({"gitleaks": gitleaks_samples, "kingfisher": kingfisher_samples}[kind](*paths), "-v" in sys.argv)
