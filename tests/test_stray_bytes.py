"""Bytes that are not UTF-8, on a real terminal."""

from terminal import Terminal


def test_bytes_that_are_not_utf8_never_end_the_console(store, tmp_path):
    (tmp_path / "caf\udce9.txt").touch()
    with Terminal("control", "--store", store.path, cwd=tmp_path) as terminal:
        terminal.sees("Answer:◂end")
        # An old mouse's reports from far columns, whose last bytes would be keys.
        terminal.type(b"\x1b[MC\x980\x1b[M \xe9qw", sees="Save to a file")
        terminal.type(b"\x15\x1b[200~na\xefve\x1b[201~", sees="na�ve")
        terminal.type(b"\x15caf\t", sees=".txt")
        terminal.type(b"\x15\xe9t\xc3")
        terminal.drain(0.2)  # A character whose second byte comes late.
        terminal.type(b"\xa9\r", sees="Saved")
    assert (tmp_path / "�té").exists()
