"""The state of a review in words for a pathologist."""

from napari_mmlbp.core.grade_map import Area, GradeMap, square_millimetres
from napari_mmlbp.core.predictions import Doubt, Status
from napari_mmlbp.model.metrics import accuracy_in_words
from napari_mmlbp.project.caveats import is_guessing, never_given, weakness
from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.review.grading import GRADING
from napari_mmlbp.review.inspection import percent
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.review.state import FINDING_TISSUE
from napari_mmlbp.review.training import TRAINING

_MAKERS = "on its makers' data"
_TOOL_HINTS = {
    Tool.INSPECT: "Click a tile to see its grade. If it is wrong, press the right class's key.",
    Tool.REGION: "Draw around a region to see its grade. Hold Space to move the image.",
    Tool.TILE: "Click tiles to label them {}. Drag to move the image.",
    Tool.BRUSH: "Paint over tissue that is {}. Hold Space to move the image.",
    Tool.OUTLINE: "Draw around tissue that is {}. Hold Space to move the image.",
    Tool.ERASE: "Rub out labels. Hold Space to move the image.",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def next_step(loop: Loop) -> str:
    """What to do now, with the tool in hand."""
    review, annotator = loop.review, loop.annotator
    if review.cube is None:
        return "Open an image to begin."
    if loop.queue.is_at_offer:
        return "Press A to accept this grade, a class's key to correct it, or N to skip it."
    if review.model is None and annotator.tool == Tool.INSPECT:
        return "Click a class below, then paint over tissue of that class."
    return _TOOL_HINTS[annotator.tool].format(annotator.label or "…")


def model_state(loop: Loop) -> tuple[str, bool]:
    """How good the model is and what is amiss with it; and whether that deserves a warning."""
    review, trainer = loop.review, loop.trainer
    busy = review.jobs.is_running(TRAINING)
    if review.model is None:
        wait = "Then press Train." if not review.project.settings.live else "Training is automatic."
        return trainer.obstacle or f"No model yet. Label two classes or more. {wait}", False
    if loop.grader.obstacle:
        return loop.grader.obstacle, True
    warnings = _warnings(loop, busy)
    if warnings or trainer.is_loaded:
        fixed = ["It does not learn from your labels; Train replaces it."] * trainer.is_loaded
        return " ".join([_accuracy(loop), *warnings, *fixed]), bool(warnings)
    flipped = loop.grader.flipped
    change = "" if flipped is None else f" {counted(flipped, 'tile')} changed grade."
    return _accuracy(loop) + change, False


def tested_on(loop: Loop) -> str:
    """What the model's accuracy was measured on, as in "on unseen cases"."""
    project, caption = loop.review.project, loop.review.need_model().validation.caption
    synthetic = not loop.trainer.is_loaded and project.has_synthetic_labels()
    return "on synthetic tissue, which proves nothing" if synthetic else caption


def _accuracy(loop: Loop) -> str:
    model = loop.review.need_model()
    if loop.trainer.is_loaded:
        return f"Loaded model: {accuracy_in_words(model, _MAKERS)}."
    return f"{accuracy_in_words(model, tested_on(loop))}."


def _warnings(loop: Loop, busy: bool) -> list[str]:
    review, project = loop.review, loop.review.project
    warnings = loop.trainer.left_out[:1]
    if loop.trainer.is_loaded:
        warnings = weakness(review.need_model())
    if busy:
        return warnings
    if stale := project.stale_parts():
        remedy = loop.trainer.obstacle or "Press Train."
        warnings.append(f"Out of date: the {' and '.join(stale)} changed. {remedy}")
    elif unknown := [
        name
        for name in never_given(project, review.need_model())
        if name in project.labels.used_names()
    ]:
        why = "is not one of the model's classes" if loop.trainer.is_loaded else "needs more tiles"
        warnings.append(f"{', '.join(unknown)} {why}, so the model never gives that grade.")
    if is_guessing(review.need_model()):
        warnings.append("No better than guessing: label more tiles, in several places.")
    if review.grades and loop.grader.is_complete:
        warnings += review.grades.unfamiliarity()
    elif review.cube and not any(map(review.jobs.is_running, (GRADING, FINDING_TISSUE))):
        warnings.append("Grading was stopped; see the Model menu.")
    return warnings


def tile_state(grade_map: GradeMap, cell: int) -> str:
    """Whose word stands on a cell, and how far to trust it."""
    grades = grade_map.grades
    if grade_map.by_person[cell]:
        mine = grade_map.classes[grade_map.grade[cell]].name
        if grades is None or not grades.graded[cell]:
            return f"You labelled this tile {mine}."
        theirs = grades.classes[grades.probabilities[cell].argmax()]
        output = "agrees" if theirs == mine else f"says {theirs}; your label stands"
        return f"You labelled this tile {mine}. The model {output}."
    if grade_map.conflict[cell]:
        return "Two classes are marked here, so training leaves it out. Press a class's key."
    if grades is None:
        return "This tile has no grade. Press a class's key to label this tile."
    status = Status(grade_map.status[cell])
    if not grades.graded[cell]:
        return status.meaning
    name = grade_map.classes[grade_map.grade[cell]].name
    because = Doubt(grades.doubt[cell]).meaning
    meaning = f"{str(status).capitalize()}, because {because}." if because else status.meaning
    return f"{name}, {percent(grade_map.confidence[cell])}. {meaning}"


def region_state(grade_map: GradeMap, areas: list[Area], pixel_size: float | None) -> str:
    """One grade for a region: what most of its tissue is, and anything worse that it holds."""
    tissue, largest = sum(each.pixels for each in areas), max(areas, key=lambda each: each.pixels)
    if not tissue:
        return "There is no graded tissue in this region."
    size = f" of {area_text(tissue, pixel_size)}" if pixel_size else ""
    mixed = "mixed; its largest part is " * (largest.share < 0.5)
    text = f"Region: {mixed}{largest.name}, {largest.share * 100:.0f} %{size}."
    found = [each for each, area in zip(grade_map.classes, areas, strict=False) if area.pixels]
    worst = max(found, key=lambda each: each.severity or 0, default=None)
    if worst and worst.severity and worst.name != largest.name:
        text += f" Highest grade in it: {worst.name}."
    return text


def area_text(pixels: float, pixel_size: float) -> str:
    area = square_millimetres(pixels, pixel_size)
    return f"{area:.3g} mm²" if area < 100 else f"{area:.0f} mm²"
