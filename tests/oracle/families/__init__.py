"""The cases of each op family. A module defines `add_cases(c: Cases)`."""
