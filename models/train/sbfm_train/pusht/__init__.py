"""The PushT policies. Lengths are in units of 100 px from the middle of the field."""
