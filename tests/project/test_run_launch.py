import pytest

from pointmend.project.run_launch import join_for_powershell


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--set", "--set"),
        (r"C:\scans\chair", r"C:\scans\chair"),
        (r"C:\R&D", r"'C:\R&D'"),
        ("$(calc);`n", "'$(calc);`n'"),
        ("it's Bob’s", "'it''s Bob’’s'"),
        ("a,b @c", "'a,b @c'"),
        ("1e3", "'1e3'"),
    ],
)
def test_powershell_arguments_are_literal(argument, expected):
    assert join_for_powershell(["pointmend", argument]) == f"pointmend {expected}"
