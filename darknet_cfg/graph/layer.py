"""What all layers share: a section of the cfg, inputs, a shape, a cost and stored arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.cfg import Section
from darknet_cfg.formats.values import to_indices, to_int
from darknet_cfg.graph.options import Choice, Flag, Integer, Option

MAX_CHANNELS = 1_000_000
MAX_VALUES = 2**31 - 1  # in one output or one array; Darknet counts them in a C int
STATISTICS = ("mean", "variance")

Layout = dict[str, tuple[int, ...]]


class Shape(NamedTuple):
    c: int
    h: int
    w: int

    @property
    def size(self) -> int:
        return self.c * self.h * self.w

    def __str__(self) -> str:
        return f"{self.w}x{self.h}x{self.c}"


class Layer:
    """A node of the graph. Subclasses declare a kind of section; see docs/extending.md."""

    kinds: ClassVar[dict[str, type[Layer]]] = {}
    kind: ClassVar[str]
    #: Keys that hold layer numbers: lists, which Darknet requires, and optional single numbers.
    link_lists: ClassVar[tuple[str, ...]] = ()
    link_numbers: ClassVar[tuple[str, ...]] = ()
    #: False where Darknet keeps only a count of values, and reports the shape as zeros.
    has_image_output: ClassVar[bool] = True
    #: False for the kinds that dcfg measures and rewrites around, but does not run.
    runs: ClassVar[bool] = True

    activation = Choice("linear", ("linear",))  # kinds that apply one declare their own
    dontload = Flag()
    dontloadscales = Flag()

    def __init_subclass__(cls, section: str = "", aliases: Sequence[str] = ()) -> None:
        if section:
            cls.kind = section
            Layer.kinds.update(dict.fromkeys((section, *aliases), cls))

    def __init__(self, section: Section, earlier: Sequence[Layer]) -> None:
        """`earlier` holds `[net]` and then every layer before this one."""
        self.section = section
        self.index = len(earlier) - 1
        self.links = self._resolve_links(earlier)
        self.inputs = self.find_inputs(earlier)
        for option in self.options().values():
            getattr(self, option.name)
        self.shape = self.find_shape()
        self._check_limits()
        #: Pixels of the network's input per column of this layer's output.
        self.total_stride: float = (
            self.inputs[0].total_stride * self.subsampling if self.inputs else 1.0
        )

    @classmethod
    @cache
    def options(cls) -> dict[str, Option[Any]]:
        """The options of this kind, by key."""
        members = (getattr(cls, name, None) for name in dir(cls))
        return {member.key: member for member in members if isinstance(member, Option)}

    @property
    def source(self) -> Layer:
        """The first input; for most kinds, the previous layer."""
        return self.inputs[0]

    @property
    def dependencies(self) -> tuple[Layer, ...]:
        """The layers that must exist for this one to load: its inputs, and any that it names."""
        return (*self.inputs, *(layer for layers in self.links.values() for layer in layers))

    def find_inputs(self, earlier: Sequence[Layer]) -> tuple[Layer, ...]:
        return (earlier[-1],)

    def find_shape(self) -> Shape:
        return self.source.shape

    @property
    def subsampling(self) -> float:
        """Input columns per output column."""
        return 1.0

    @property
    def layout(self) -> Layout:
        """The name and shape of each array in the weights file, in order."""
        return {}

    @property
    def flops(self) -> float:
        """The cost as Darknet counts it, which is zero for most kinds."""
        return 0.0

    @property
    def detail(self) -> str:
        """The options that matter most, for a table of layers."""
        return ""

    @cached_property
    def stored_values(self) -> int:
        return sum(math.prod(shape) for shape in self.layout.values())

    @property
    def params(self) -> int:
        """Learned values: all that is stored, less the batch-norm statistics."""
        layout = self.layout.items()
        return sum(math.prod(shape) for name, shape in layout if not name.endswith(STATISTICS))

    def require_runnable(self) -> None:
        """Raise if this layer loads but its output cannot be computed."""
        if not self.runs:
            raise self.error("dcfg does not run this kind of layer", "run this network in Darknet")

    def error(self, cause: str, remedy: str = "", key: str = "") -> DcfgError:
        return DcfgError(f"{self}: {cause}", remedy, self.section.place(key))

    def __str__(self) -> str:
        return f"layer {self.index} [{self.kind}]" if self.index >= 0 else "[net]"

    def __repr__(self) -> str:
        return f"<{self}>"

    def _resolve_links(self, earlier: Sequence[Layer]) -> dict[str, tuple[Layer, ...]]:
        numbers = {}
        for key in self.link_lists:
            if (text := self.section.get(key)) is None:
                raise self.error(f"the key {key} is missing", f"add a line such as {key}=-2")
            numbers[key] = to_indices(text)
        for key in self.link_numbers:
            if (text := self.section.get(key)) is not None:
                numbers[key] = (to_int(text),)
        return {
            key: tuple(self._linked_layer(key, number, earlier) for number in written)
            for key, written in numbers.items()
        }

    def _linked_layer(self, key: str, number: int, earlier: Sequence[Layer]) -> Layer:
        index = number + self.index if number < 0 else number
        if not 0 <= index < self.index:
            raise self.error(
                f"{number} in {key} means layer {index}, which does not come before it",
                "name an earlier layer: layers count from 0, and -1 is the previous one",
                key,
            )
        return earlier[index + 1]

    def _check_limits(self) -> None:
        if min(self.shape) < 1:
            raise self.error(
                f"its output would be empty ({self.shape})",
                "raise width and height in [net], or correct this layer",
            )
        if self.shape.c > MAX_CHANNELS or max(self.shape.size, self.stored_values) > MAX_VALUES:
            raise self.error(
                f"it is too large (output {self.shape}, {self.stored_values:,} stored values)",
                f"the limits are {MAX_CHANNELS:,} channels and {MAX_VALUES:,} values a layer",
            )


class Net(Layer, section="net", aliases=["network"]):
    """The `[net]` section, standing for the input image as layer -1."""

    width = Integer(0, at_least=0)
    height = Integer(0, at_least=0)
    channels = Integer(0, at_least=0)
    flat_size = Integer(0, at_least=0, key="inputs")
    letter_box = Flag()

    def find_inputs(self, earlier: Sequence[Layer]) -> tuple[Layer, ...]:
        if earlier:
            raise DcfgError("a second [net] section", "remove it", self.section.place())
        return ()

    def find_shape(self) -> Shape:
        sizes = {"channels": self.channels, "height": self.height, "width": self.width}
        if all(sizes.values()):
            return Shape(*sizes.values())
        if self.flat_size:
            return Shape(self.flat_size, 1, 1)
        key = next(key for key, size in sizes.items() if not size)
        raise self.error(f"{key} is missing or reads as 0", f"set {key} to a whole number", key)


def norm_layout(channels: int) -> Layout:
    return dict.fromkeys(("gamma", *STATISTICS), (channels,))
