import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents_sdk.workflow import PathRefused, _output, allowed_path, mask_secrets, trim_output

CUT = re.compile(r"\n\[… (\d+) characters cut …\]\n")
LOG = "".join(f"line {number} of the build\n" for number in range(20_000))


def test_output_that_fits_is_only_masked():
    assert trim_output("é" * 2048) == "é" * 2048
    assert trim_output(b"password=hunter2 \xff") == "password=[masked] \ufffd"
    assert trim_output("password=hunter2", mask=False) == "password=hunter2"
    assert mask_secrets(b"Bearer abcdef123456") == "Bearer [masked]"
    assert trim_output(LOG, float("inf"), mask=False) == LOG


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_masking_in_pieces_loses_no_text_and_shows_no_secret(monkeypatch, gap):
    key = "-----BEGIN PRIVATE KEY-----\nZZZZ\nZZZZ\n-----END PRIVATE KEY-----"
    text = gap.join(["one", "password=ZZZZZZ", "two", key, "three", "sk-" + "Z" * 20, "four"])
    expected = gap.join(["one", "password=*", "two", "*", "three", "*", "four"])
    for size in range(3, 60):
        monkeypatch.setattr(_output, "_CHUNK", size)
        assert mask_secrets(text).replace("[masked]", "*") == expected


def test_a_secret_longer_than_any_piece_is_masked_whole():
    assert mask_secrets(f"one token={'Z' * 900_000} two") == "one token=[masked] two"


def test_the_head_and_the_tail_fill_4_kb():
    kept = trim_output(LOG)
    head, _, tail = CUT.split(kept)
    assert LOG.startswith(head) and LOG.endswith(tail)
    assert len(head) == len(tail) and 4000 < len(kept.encode()) <= 4096


def test_a_common_keyword_does_not_crowd_out_a_rare_one():
    log = LOG.replace("line 12345 of", "İ Fatal (x): 12345 of")
    kept = trim_output(log, keywords=["build", "absent", "FATAL (X)"])
    assert "line 12344 of the build\nİ Fatal (x): 12345 of the build\nline 12346" in kept


def test_every_keyword_gets_a_window():
    words = [f"line {number} " for number in range(500, 16_500, 500)]
    kept = trim_output(LOG, keywords=words)
    assert [word for word in words if word not in kept] == []


def test_a_keyword_is_found_where_two_searches_meet():
    for at in range(_output._CHUNK - 7, _output._CHUNK + 2):
        assert "needle" in trim_output(
            "." * at + "needle" + "." * 9000, keywords="needle", mask=False
        )


@given(
    st.lists(st.tuples(st.sampled_from(["a", "é", "語", "😀", "\n", "hit"]), st.integers(1, 400))),
    st.integers(64, 2000),
    st.booleans(),
)
def test_what_is_kept_fits_and_the_marks_account_for_the_rest(runs, limit, mask):
    text = "".join(unit * count for unit, count in runs)
    kept = trim_output(text, limit, keywords=["hit", "語"], mask=mask)
    assert len(kept.encode()) <= limit
    at = 0
    for number, part in enumerate(CUT.split(kept)):
        assert number % 2 or text.startswith(part, at)
        at += int(part) if number % 2 else len(part)
    assert at == len(text)


@pytest.mark.parametrize(
    "secret",
    [
        "password=" + "Z" * 40,
        "https://ann:" + "Z" * 40 + "@host",
        "sk-" + "Z" * 40,
        "Authorization: Bearer " + "Z" * 3000,
        "eyJ" + ".".join("Z" * size for size in (30, 2500, 340)),
        "-----BEGIN PRIVATE KEY-----\n" + ("Z" * 64 + "\n") * 100 + "-----END PRIVATE KEY-----",
    ],
    ids=["named", "url", "shape", "long token", "jwt", "private key"],
)
@settings(max_examples=25)
@given(left=st.integers(0, 130), right=st.integers(0, 130))
def test_no_cut_shows_part_of_a_secret(secret, left, right):
    text = f"{'.' * left} {secret} {'.' * 300} {secret} {'.' * 300} {secret} {'.' * right}"
    assert "Z" not in trim_output(text, 256, keywords="ZZZZ")
    assert "Z" not in trim_output(text, 256)


def test_masks_that_lengthen_the_text_still_fit():
    kept = trim_output("pin=1 " * 600)
    assert 3500 < len(kept.encode()) <= 4096 and "=1" not in kept


def test_masking_reads_no_more_of_a_long_output_than_of_a_short_one(monkeypatch):
    read = []
    monkeypatch.setattr(_output, "secrets_in", lambda text: read.append(len(text)) or [])
    totals = []
    for copies in 10, 30:
        trim_output(LOG * copies, keywords=["line 777 ", "absent"])
        totals.append(sum(read))
        read.clear()
    assert 0 < totals[1] < 1.1 * totals[0] < len(LOG) * 2


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ({"a": 1}, {}, "json.dumps"),
        ("a", {"limit": 10}, "from 64 up"),
        ("a", {"keywords": [""]}, "0 bytes"),
        ("a", {"keywords": ["a"] * 33}, "at most 32"),
    ],
)
def test_bad_arguments_are_refused(output, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trim_output(output, **options)


@pytest.fixture
def work(tmp_path):
    for folder in "work/src", "work-old", "data":
        (tmp_path / folder).mkdir(parents=True)
    links = {"in": "src", "out": "../work-old", "dangling": "../new", "loop": "loop"}
    for name, target in links.items():
        (tmp_path / "work" / name).symlink_to(target)
    (tmp_path / "alias").symlink_to("work")
    return tmp_path.resolve() / "work"


@pytest.mark.parametrize(
    ("path", "real"),
    [(".", ""), ("src/new/file", "src/new/file"), ("in/a", "src/a"), ("out/../work/a", "a"),
     ("~", "~"), ("../alias/a", "a")],
)  # fmt: skip
def test_a_path_inside_is_resolved(work, path, real):
    assert allowed_path(path, work) == work / real
    assert allowed_path(work / path, work.parent / "data", work.parent / "alias") == work / real


@pytest.mark.parametrize(
    "path",
    ["..", "../work-old/a", "{parent}/data", "out", "out/a", "dangling", "missing/../out/a",
     "loop", "loop/../out/a", "a\0b", "a" * 300, "a/" * 3000],
    ids=lambda path: repr(path[:20]),
)  # fmt: skip
def test_a_path_that_leads_outside_or_nowhere_is_refused(work, path):
    with pytest.raises(PathRefused, match=f"Give one inside {work}"):
        allowed_path(path.format(parent=work.parent), work)


def test_no_folder_does_not_mean_the_current_one():
    for folders in [], [""]:
        with pytest.raises(ValueError, match="No folder"):
            allowed_path("a", *folders)
