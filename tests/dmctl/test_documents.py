"""The YAML reader: files as people save them, and files that must be refused."""

import codecs

import pytest

from dm_operator.dmctl.translate import translate
from dm_operator.documents import MAX_BYTES, read
from dm_operator.problem import Problem
from tests.dmctl.support import FILES

CLEAN = (FILES / "task.yaml").read_text() + "---\n" + (FILES / "sources.yaml").read_text()


def edited(*pairs):
    text = CLEAN
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text.encode()


SAVED = {
    "mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": edited(("\n", "\r\n")),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": b"---\n# nothing\n---\n" + CLEAN.encode() + b"---\n",
    "quoted": edited(("4000", '"4000"'), ("1570", "'1570'"), (": false", ': "false"')),
    "yes and no": edited((": true", ": yes"), (": false", ": No")),
    "anchors": edited(
        (
            "name: orders\n",
            "x-base: &base {target-schema: shop, schema-pattern: x}\nname: orders\n",
        ),
        ("    target-schema: shop\n", "    <<: *base\n"),
        ("[orders, shop]\n    filter", "&routes [orders, shop]\n    filter"),
        ("route-rules: [orders, shop]", "route-rules: *routes"),
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_a_file_was_saved_it_imports_the_same(how):
    clean = translate(read(CLEAN.encode(), "f"))
    assert translate(read(SAVED[how], "f")).manifests == clean.manifests


def test_names_that_look_like_other_things_stay_as_typed():
    (document,) = read(b"a: [010, 1.10, no, 2024-01-02, 1_000, 12:30, =]\n1: ~", "f")
    names = ["010", "1.10", "no", "2024-01-02", "1_000", "12:30", "="]
    assert document.data == {"a": names, "1": None}


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    (document,) = read(b"a: {x: 1, <<: [{x: 2, y: 2}, {y: 3, z: 3}]}", "f")
    assert document.data == {"a": {"x": "1", "y": "2", "z": "3"}}


def test_an_anchor_may_be_defined_again():
    (document,) = read(b"a: [&x 1, *x, &x 2, *x]", "f")
    assert document.data == {"a": ["1", "1", "2", "2"]}


def test_fifty_levels_are_read_and_one_more_is_refused():
    assert read(b"a: " + b"[" * 49 + b"x" + b"]" * 49, "f")
    with pytest.raises(Problem, match="nested more than 50"):
        read(b"a: " + b"[" * 50 + b"]" * 50, "f")


def doubling(template):
    lines = (template.format(n=n, before=n - 1) for n in range(1, 60))
    return "\n".join(["a0: &a0 {k: v}", *lines]).encode()


BAD = {
    "huge": (b"a: " + b"x" * MAX_BYTES, "larger than 2 MiB"),
    "brackets": (b"a: " + b"[" * 1_000_000, "f:1: the file is nested more than"),
    "dashes": (b"- " * 500_000, "nested more than"),
    "alias bomb": (doubling("a{n}: &a{n} [*a{before}, *a{before}]"), "counting aliases"),
    "merge bomb": (doubling("a{n}: &a{n} {{<<: [*a{before}, *a{before}]}}"), "counting aliases"),
    "text bomb": (b"a: &a " + b"x" * 10**6 + b"\nb: [" + b"*a," * 999 + b"]", "counting aliases"),
    "deep by aliases": (doubling("a{n}: &a{n} [*a{before}]"), "nested more than"),
    "cycle": (b"a: &a [*a]", "no finished anchor"),
    "twice": (b"a: 1\nb: 2\na: 3", "f:3: the key 'a' appears twice"),
    "tab": (b"a:\n\tpassword: hunter2", "f:2: this line is indented with a tab"),
    "no-break space": ("a: 1\nb:\xa02\nc: 3".encode(), "f:2: this line has a no-break space"),
    "fence": (b"```yaml\na: 1\n```", "f:1: this line is a Markdown fence"),
    "open quote": (b'password: "hunter2', "not valid YAML"),
    "alias": (b"password: *hunter2", "Quote text that begins with \\*"),
    "tag": (b"password: !hunter2", "Quote text that begins with !"),
    "code": (b"a: !!python/name:os.getcwd", "tag"),
    "template": (b"a: {{ hunter2 }}", "fill in the template"),
    "latin-1": ("a: 1\nb: café".encode("latin-1"), "f:2: this is not UTF-8"),
    "utf-32": ("password: hunter2".encode("utf-32"), "f:1: this is not UTF-8.*Save it as UTF-8"),
    "utf-16 with no mark": ("password: hunter2".encode("utf-16-le"), "with a byte-order mark"),
    "ctrl-z": (b"password: hunter2\n\x1a", "f:2: .*control characters"),
    "marks after cat": ("a: 1\n---\n\ufeffb: 2\nc: 3".encode(), "f:3: this line has a byte-order"),
    "binary": (b"a: \x00\x01", "control characters"),
    "prose": (b"hunter2", "key: value"),
    "empty": (b"# nothing\n", "empty"),
}


@pytest.mark.parametrize("how", BAD)
def test_bad_files_are_refused_without_quoting_them(how):
    content, message = BAD[how]
    with pytest.raises(Problem, match=message) as caught:
        read(content, "f")
    assert "hunter2" not in caught.value.message
