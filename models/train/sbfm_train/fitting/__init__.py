"""`sbfm-train fit`: from a user's logs to a bundle and its config. `docs/how-to/logs.md` is the reference."""
