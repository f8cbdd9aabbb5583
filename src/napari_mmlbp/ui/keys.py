"""The keys, which are borrowed from napari and given back."""

from collections.abc import Callable
from functools import partial
from typing import Any

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.ui.overlay import Overlay

TOOL_KEYS = {
    Tool.INSPECT: "Q",
    Tool.REGION: "G",
    Tool.TILE: "T",
    Tool.BRUSH: "B",
    Tool.OUTLINE: "D",
    Tool.ERASE: "E",
}
CLASS_KEYS = "1234567890"

Bindings = dict[str, Callable[[object], Any]]


def bindings(loop: Loop, overlay: Overlay) -> Bindings:
    review, annotator = loop.review, loop.annotator

    def let_go() -> None:
        loop.inspector.clear()
        annotator.set_tool(Tool.INSPECT)

    def switch_to_confidence() -> None:
        shown = overlay.look.mode == "confidence"
        overlay.set_look(mode="grade" if shown else "confidence", visible=True)

    def on_key(action: Callable[[], object]) -> Callable[[object], None]:
        def press(_owner: object) -> None:
            with review.attempt():
                action()

        return press

    actions: dict[str, Callable[[], object]] = {
        **{key: partial(annotator.set_tool, tool) for tool, key in TOOL_KEYS.items()},
        **{key: partial(loop.press_class, index) for index, key in enumerate(CLASS_KEYS)},
        "A": loop.accept,
        "I": partial(loop.pick_class, IGNORE.name),
        "N": loop.next_doubt,
        "H": lambda: overlay.set_look(visible=not overlay.look.visible),
        "U": switch_to_confidence,
        "L": lambda: loop.trainer.set_live(not review.project.settings.live),
        "[": partial(annotator.scale_brush, 0.8),
        "]": partial(annotator.scale_brush, 1.25),
        "Escape": let_go,
        "PageUp": partial(loop.browser.step, -1),
        "PageDown": partial(loop.browser.step, +1),
        "Control-Z": annotator.undo,
        "Control-Shift-Z": annotator.redo,
    }
    return {key: on_key(action) for key, action in actions.items()}


def borrow(owner: Any, keys: Bindings) -> Callable[[], None]:
    """Bind `keys` on a viewer or a layer, and return what puts its own back."""
    before = dict(owner.keymap)
    for key, action in keys.items():
        owner.bind_key(key, action, overwrite=True)
    ours = {key: action for key, action in owner.keymap.items() if action is not before.get(key)}

    def give_back() -> None:
        for key, action in ours.items():
            if owner.keymap.get(key) is action:
                del owner.keymap[key]
                if key in before:
                    owner.keymap[key] = before[key]

    return give_back
