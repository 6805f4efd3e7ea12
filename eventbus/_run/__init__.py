"""The sending side of one run, which every adapter drives."""
