"""A regular package, as ppi-python installs one of this name that would hide a namespace."""
