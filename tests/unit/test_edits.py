"""Text that is stored as its difference from other texts."""

from hypothesis import given
from hypothesis import strategies as st

from roundsman.core.log.edits import EARLIER, Editor, applied

# Few characters, some of which share their first bytes, so that matches end inside one.
PIECES = st.lists(st.text("aé€₭😀", max_size=90).map(str.encode), min_size=1, max_size=6)


def edit_of(earlier, text, sources):
    editor = Editor(earlier, text)
    editor.quote(sources)
    return editor.edit()


@given(PIECES, st.data())
def test_any_edit_gives_the_text_back(pieces, data):
    mixture = st.lists(st.sampled_from(pieces), max_size=8).map(b"".join)
    earlier, text = data.draw(mixture), data.draw(mixture)
    sources = {number: data.draw(mixture) for number in (1, 2, 3)}
    edit = edit_of(earlier, text, sources)
    assert applied(edit, ({EARLIER: earlier} | sources).get) == text


def test_only_what_no_source_has_is_spelt_out():
    first, second, whole, cut = (bytes(range(n, 120, 1)) * 3 for n in (35, 45, 55, 65))
    earlier = b"[" + first + b"!mark!" + second + b"]"
    text = b"[" + first + second + b"," + whole + b"," + cut[:150] + b"]"
    edit = edit_of(earlier, text, {1: cut, 2: whole, 3: whole[:40]})
    assert [piece for piece in edit if isinstance(piece, str)] == [",", ",", "]"]
