import pytest

from pointmend.formats.labels.objects import sanitise_file_name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("con", "con_"),
        ("NUL.txt", "NUL_.txt"),
        ("com1 .a", "com1_ .a"),
        ("LPT²", "LPT²_"),
        ("cone", "cone"),
        ("a\0b\ud800", "a_b_"),
        ("a" * 149 + ".b", "a" * 149),
    ],
)
def test_file_name_is_valid_on_windows(text, expected):
    assert sanitise_file_name(text) == expected
