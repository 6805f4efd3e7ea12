import pytest

from eventbus._view.ansi import cell_len, cropped


@pytest.mark.parametrize(("text", "cells"), [("a\0b", 2), ("模型", 4), ("e\u0301█\0", 2), ("🚀", 2), ("⚠\ufe0f", 2)])
def test_text_is_measured_in_a_terminals_columns(text, cells):
    assert cell_len(text) == cells


def test_a_wide_character_that_half_fits_is_left_out():
    assert [cropped("a模型", cells) for cells in range(6)] == ["", "a", "a", "a模", "a模", "a模型"]
