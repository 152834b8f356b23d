from stochflow.io.tables import table


def test_columns_line_up_under_wide_characters_and_accents():
    lines = table(["name", "x"], [["窓口一", 1], ["e\u0301", 2]]).splitlines()
    assert lines == ["name    x", "窓口一  1", "e\u0301       2"]
