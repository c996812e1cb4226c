"""What every screen runs in: the open session, the keyboard and the terminal."""
