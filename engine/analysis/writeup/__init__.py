"""The write-up: one HTML page that a co-author can read with no network and no probedeck."""
