"""The rules, by what they look at. Importing this package registers them all."""

from darknet_cfg.review.rules import (
    anchors,
    companions,
    data,
    gates,
    structure,
    targets,
    text,
    training,
)

__all__ = ["anchors", "companions", "data", "gates", "structure", "targets", "text", "training"]
