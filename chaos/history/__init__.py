"""The record of a run, which is all that checkers and reports see."""
