"""What follows each edit in memory, against the same project read afresh and worked out in full."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import shapely
from reviewing import HEIGHT, WIDTH, label_tile, make_project

from napari_mmlbp.core.annotations import Annotation, label_cells, paint, without
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import stroke
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.readers import CONSENSUS, with_consensus, without_rivals


def random_mark(random, names):
    start = random.uniform(30, (WIDTH - 30, HEIGHT - 30))
    kind = str(random.choice(["brush", "brush", "outline", "imported"]))
    path = [start, start + random.uniform(-15, 15, 2)]
    shape = stroke(path, random.uniform(3, 12 if kind == "brush" else 30))
    return Annotation(shape, str(random.choice([*names, *names, "Ignore"])), kind)


def random_edit(random, project):
    labels, cube = project.labels, int(random.integers(1, 4))
    names, marks = labels.names or ("New",), labels.marks(cube)
    one, other = (str(random.choice(names)) for _ in range(2))

    def some():
        return [random_mark(random, names) for _ in range(random.choice([1, 1, 4, 40]))]

    def pick():
        return [marks[random.integers(len(marks))]] if marks else []

    edits = [
        (8, lambda: labels.annotate(cube, [random_mark(random, names)])),
        (1, lambda: labels.annotate_images({1: some(), 3: some()})),
        (2, lambda: label_tile(project, cube, random.integers(len(project.grid(cube))), one)),
        (3, lambda: labels.erase(cube, random_mark(random, names).geometry.buffer(10))),
        (1, lambda: [labels.set_comment(cube, m.id, f"{random.random()}") for m in pick()]),
        (1, lambda: labels.put_marks({}, pick() or marks[:1], labels.class_list, "deletion")),
        (1, lambda: labels.put_marks({}, marks[:1], labels.class_list, "deletion")),
        (6, labels.undo),
        (3, labels.redo),
        (0.7, lambda: labels.rename(one, random.choice([other, f"{one}x"]))),
        (0.2, lambda: labels.delete_class(one)),
        (1, lambda: project.configure(reader=[None, "Ann", CONSENSUS][random.integers(3)])),
        (0.7, lambda: project.configure(view=str(random.choice(["everyone", "own"])))),
        (0.5, lambda: project.configure(held_back=(cube,) * int(random.integers(2)))),
        (0.5, lambda: project.cubes.set_case(cube, str(random.choice(["a", "b", ""])))),
        (0.3, lambda: project.configure(tile_size=int(random.choice([16, 32])))),
    ]
    weights = np.array([weight for weight, _ in edits])
    with suppress(InputError):  # another reader's work is not to be changed
        edits[random.choice(len(edits), p=weights / weights.sum())][1]()


def described(mark):
    return mark.geometry.wkb, mark.label, mark.kind, mark.reader, mark.comment


def cells_of(labelled):
    names = [labelled.names[index] for index in labelled.classes]
    assert names == [each.label for each in labelled.annotations]
    marks = list(map(described, labelled.annotations))
    return labelled.cells.tolist(), marks, labelled.conflicts.tolist(), labelled.digest


def everything(project):
    labels = project.labels
    images = [
        (
            [(*mark[:4], described(mark.annotation)) for mark in labels.all_marks(cube)],
            [mark.id for mark in labels.marks(cube)],
            list(map(described, labels.annotations(cube))),
            cells_of(project.cell_labels(cube)),
            project.grade_map(cube).marks.pixels.tolist(),
        )
        for cube in (1, 2, 3)
    ]
    return images, labels.readers, labels.used_names(), project.tile_counts(), project.fingerprint()


@pytest.mark.parametrize("seed", range(3))
def test_memory_agrees_with_the_disk_after_any_edits(tmp_path, seed):
    random, project = np.random.default_rng(seed), make_project(tmp_path, cubes=3)
    for step in range(75):
        earlier = project.snapshot()
        marks_then = [tuple(earlier.labels.all_marks(cube)) for cube in (1, 2, 3)]
        for _ in range(random.choice([1, 1, 3])):
            random_edit(random, project)
        assert [earlier.labels.all_marks(cube) for cube in (1, 2, 3)] == marks_then
        now, counts = project.snapshot(), Counter()
        for cube in 1, 2, 3:
            literal = label_cells(list(now.labels.annotations(cube)), now.grid(cube))
            assert cells_of(now.cell_labels(cube)) == cells_of(literal)
            counts.update(each.label for each in literal.annotations)
            now.grade_map(cube)
        assert now.tile_counts() == counts
        if step % 15 == 14:
            in_memory = everything(now)
            project.close()
            project = Project(project.folder)
            assert everything(project) == in_memory
    project.close()


def test_a_stroke_cuts_what_painting_over_every_older_mark_would(project):
    random, labels, literal = np.random.default_rng(0), project.labels, []
    severity = {each.name: each.severity for each in labels.classes}
    for _ in range(60):
        new = [random_mark(random, labels.names) for _ in range(random.choice([1, 1, 1, 35]))]
        painting = paint(new, literal, severity)
        for index, region in painting.cuts.items():
            rest = without(literal[index].geometry, region)
            literal[index] = literal[index].with_geometry(shapely.normalize(rest))
        literal = [each for each in literal if not each.geometry.is_empty] + painting.added
        labels.annotate(1, new)
        assert list(map(described, labels.annotations(1))) == list(map(described, literal))


def test_readers_marks_are_cut_as_a_comparison_of_every_pair_would(project):
    random, classes, marks = np.random.default_rng(5), project.labels.classes, ()
    severity = {each.name: each.severity for each in classes}

    def rank(mark):
        return severity.get(mark.label, -1), marks.index(mark)

    def areas_left(overrules):
        shapes = (shapely.union_all([o.geometry for o in marks if overrules(o, m)]) for m in marks)
        left = (
            mark.geometry - shape if shape else mark.geometry
            for mark, shape in zip(marks, shapes, strict=True)
        )
        return pytest.approx([each.area for each in left if not each.is_empty])

    for _ in range(40):
        reader = ["Ann", "Bo", CONSENSUS][random.integers(3)]
        new = replace(random_mark(random, project.labels.names), reader=reader)
        marks = (*(each for each in marks if random.random() > 0.02), new)
        assert [each.geometry.area for each in with_consensus(marks)] == areas_left(
            lambda over, mark: over.reader == CONSENSUS != mark.reader and over.label != mark.label
        )
        assert [each.geometry.area for each in without_rivals(marks, classes)] == areas_left(
            lambda over, mark: over.reader != mark.reader and rank(over) > rank(mark)
        )
