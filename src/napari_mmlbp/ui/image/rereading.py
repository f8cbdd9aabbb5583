"""Reading a project's cubes again with other settings."""

from dataclasses import replace
from typing import Any

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.review.state import Review


def reread(review: Review, **settings: Any) -> None:
    """Change fields of the current cube's `ImageRef`. One without a file is first given one."""
    entry, _ = review.need_cube()
    source, cubes = replace(entry.source, **settings), review.project.cubes
    if review.source is not None:
        review.set_source(source)
        return

    def kept(_: None) -> None:
        if review.entry and review.entry.id == entry.id:
            review.set_source(source)

    review.jobs.start("Copying the image into the project", lambda _: cubes.keep(entry.id), kept)


def apply_to_others(review: Review, *fields: str) -> None:
    """Give these fields of the current cube's `ImageRef` to the project's other files."""
    entry, _ = review.need_cube()
    cubes = review.project.cubes
    settings = {name: getattr(entry.source, name) for name in fields}
    others = [each for each in cubes if each.id != entry.id and each.id not in cubes.held]
    if not others:
        raise InputError("The project has no other image files.")

    def work(progress: Progress) -> list[str]:
        refusals = []
        for done, other in enumerate(others):
            progress("Reading the other images", done, len(others))
            try:
                cubes.image(other.id)  # A file that has changed must not be taken for the old one.
                cubes.set_source(other.id, replace(other.source, **settings))
            except InputError as error:
                refusals.append(str(error))
        return refusals

    def report(refusals: list[str]) -> None:
        done = f"Applied to {len(others) - len(refusals)} of {len(others)} other images."
        review.say(" ".join([done, *refusals[:1]]), is_error=bool(refusals))

    review.jobs.start("Reading the other images", work, report)
