"""The panes, dialogs and drawings that several screens use."""
