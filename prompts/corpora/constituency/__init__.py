"""The sentences of the constituency study (Chakraborty, Cheung and O'Donnell, 2023)."""
