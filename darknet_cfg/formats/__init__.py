"""Text and bytes: `.cfg` without loss, `.weights`, `.names`, `.data`, and writing files whole."""
