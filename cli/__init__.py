"""The `dcfg` command: each module loads, calls the library and reports."""
