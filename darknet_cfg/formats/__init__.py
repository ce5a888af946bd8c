"""Text and bytes: `.cfg` without loss, `.weights` and `.names`."""
