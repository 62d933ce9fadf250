"""Do imported assertions score as the real promptfoo does, on the same outputs?

    python benchmarks/promptfoo_agreement.py PATH/TO/node_modules/.bin/promptfoo

promptfoo runs on its echo provider, so it calls no model. Exits 1 on any disagreement.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from antimode import FileEvents, score
from antimode.offline.promptfoo_import import import_promptfoo

SCHEMA = {"type": "object", "required": ["a"], "properties": {"a": {"type": "integer"}}}
VALUES = {
    "contains": ["Paris", "a, b", 42, "{{expected}}"],
    "icontains": ["paris", "\u00c9T\u00c9", "{{expected}}"],
    "contains-all": [["Paris", "France"], 'a, "b,c"'],
    "contains-any": [["Rome", 42], "Rome, France"],
    "icontains-all": [["PARIS", "france"]],
    "icontains-any": ["ROME,paris"],
    "equals": ["Paris", "a.b (c)", 42, {"a": 1}, [1, 2], "{{expected}}"],
    "starts-with": ["Paris", "a.b (", "{"],
    "regex": [
        r"^\d+$",
        r"\bParis\b",
        r"a\sb",
        r"^\S+$",
        r"^.+$",
        r"^[\s\S]{1,6}$",
        r"\u00e9t[^\s]",
        r"(?:Rome|Paris)[.!]?$",
        r"[[(]\w",
    ],
    "is-json": [None, SCHEMA, "required: [b]"],
}
OUTPUTS = [
    *("Paris", "paris", " Paris", "Paris ", "Paris is in France.", "Parisian", "In Rome!"),
    *("Rome\nParis", "a\rb", "a b", "a\u00a0b", "a, b", "b,c and a", "a.b (c)", "axb (c)"),
    *("42", "42.0", "420", "\u0664\u0662", "\u00e9t\u00e9", "\u00c9T\u00c9", "[x]", "null", "NaN"),
    *('{"a": 1}', '{ "a":1.0 }', '{"a": "1"}', '{"a": 1, "b": 2}', "[1,2]", "[2, 1]"),
    *('```json\n{"a": 1}\n```', '{"a": 1} x', "{'a': 1}"),
]
QUIET = ("TELEMETRY", "UPDATE", "REMOTE_GENERATION", "SHARING")


def main(promptfoo: str, folder: Path) -> int:
    assertions = [
        {"type": prefix + kind} | ({} if value is None else {"value": value})
        for kind, values in VALUES.items()
        for value in values
        for prefix in ("", "not-")
    ]
    given = {
        "prompts": ["{{text}}"],
        "providers": ["echo"],
        "defaultTest": {"assert": [a | {"metric": f"m{n}"} for n, a in enumerate(assertions)]},
        "tests": [{"vars": {"text": text, "expected": "Paris"}} for text in OUTPUTS],
    }
    source, results, config = (folder / name for name in ("p.json", "out.json", "antimode.yaml"))
    source.write_text(json.dumps(given))
    settings = {f"PROMPTFOO_DISABLE_{name}": "1" for name in QUIET}
    settings |= {"PROMPTFOO_CONFIG_DIR": str(folder), "PROMPTFOO_FAILED_TEST_EXIT_CODE": "0"}
    command = [promptfoo, "eval", "-c", source, "-o", results, "--no-cache", "--no-table"]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True)

    imported = import_promptfoo(source)
    config.write_text(imported.text)
    events = FileEvents(results, format="promptfoo")
    compared, differences = 0, list(imported.left)
    for record, ours in zip(events, score(events, events.config(config)), strict=True):
        for name in imported.carried:
            compared += 1
            if ours.scores[name] != record["scores"][name]:
                differences.append(f"{assertions[int(name[1:])]} on {record['output']!r}")
    print(*differences, sep="\n")
    print(f"{len(assertions)} assertions, {compared} scores, {len(differences)} differences")
    return int(bool(differences) or compared != len(assertions) * len(OUTPUTS))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(str(Path(sys.argv[1]).absolute()), Path(scratch)))
