import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.grid import Box, Grid

grids = st.builds(
    Grid, st.integers(1, 70), st.integers(1, 70), st.integers(4, 32), st.integers(1, 4)
)


def test_an_edge_cell_is_graded_from_a_window_moved_inward():
    grid = Grid(100, 70, 64)
    assert grid.cell(3) == Box(64, 64, 36, 6)
    assert grid.window(3) == Box(36, 6, 64, 64)
    assert [grid.at(63.49, 0), grid.at(63.5, 0), grid.at(-0.51, 0), grid.at(0, 69.5)] == [
        0,
        2,
        None,
        None,
    ]


@given(grids, st.builds(Box, *[st.integers(-20, 80)] * 2, *[st.integers(1, 40)] * 2))
def test_cells_cover_the_image_once_and_lie_in_their_windows(grid, box):
    owner = np.full((grid.height, grid.width), -1)
    for index in range(len(grid)):
        cell, window = grid.cell(index), grid.window(index)
        assert (owner[cell.rows, cell.columns] == -1).all()
        owner[cell.rows, cell.columns] = index
        inside = owner[window.rows, window.columns]
        assert inside.shape == (min(grid.size, grid.height), min(grid.size, grid.width))
        assert (inside == index).sum() == grid.areas()[index] == cell.height * cell.width
        assert grid.at(cell.y, cell.x) == index
    assert owner.min() == 0
    under = owner[max(box.y, 0) : max(box.rows.stop, 0), max(box.x, 0) : max(box.columns.stop, 0)]
    assert list(grid.touching(box)) == list(np.unique(under))
