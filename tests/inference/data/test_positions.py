import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.examples import layout_of_arrays
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.positions import Positions
from fastmeta._inference.data.stack import Batch

NAN = np.nan


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape)


def named(*datasets, **options):
    """Return the positions of the first data set, and the values of all."""
    layout = layout_of_arrays(datasets, "data", **options)
    stack = layout.stack(datasets, "data")
    positions = Positions.of(layout, stack[0])
    return positions, positions(stack.batch(np.arange(len(stack))))


@pytest.mark.parametrize(
    ("shape", "kept"),
    [
        ((5,), (5,)),
        ((4, 3), (4, 3)),
        ((8192,), (8192,)),
        ((10_000,), (8192,)),
        ((300, 100), (81, 100)),
        ((1000, 1000), (90, 91)),
        ((2, 10_000), (2, 4096)),
    ],
)
def test_a_table_keeps_its_leading_rows_or_corner(shape, kept):
    data = numbered(*shape)
    layout = Layout.of_table((Part.of(data, "data"),), len(data), len(data))
    positions = Positions.of(layout, table := layout.pack(data, "data"))
    assert (positions.shapes, positions.is_whole) == ((kept,), shape == kept)
    assert_array_equal(positions(Batch.of(table)), [data[tuple(map(slice, kept))].ravel()])


def test_inputs_and_padding_are_left_out_and_a_failure_is_nan():
    layout = Layout.of_table((Part(2, 2, "float64"), Part(1, 1, "float64")), 2, 9)
    positions = Positions.of(layout, numbered(3, 3))
    values = positions(Batch(numbered(3, 4, 3), np.array([3, 2, 0])))
    assert_array_equal(values, [[2, 5, 8], [14, 17, NAN], [NAN] * 3])


def test_named_arrays_of_one_length_are_columns_and_others_keep_their_axes():
    cube, wide = numbered(2, 5, 9), -numbered(2, 12)
    positions, values = named({"u": [1, NAN], "cube": cube, "v": [[3, 4], [5, 6]], "wide": wide})
    assert positions.shapes == ((2, 3), (2, 5, 9), (2, 12))
    assert_array_equal(values, [[1, 3, 4, NAN, 5, 6, *cube.ravel(), *wide.ravel()]])


def test_a_random_length_has_a_count_and_room_to_spare():
    datasets = [{"z": 9, "t": 1 + numbered(n), "m": -1 - numbered(n)} for n in (2, 0, 4)]
    positions, values = named(*datasets)
    assert (positions.shapes, positions.is_whole) == (((1,), (1,), (3, 2)), True)
    expected = [[2, 9, 1, -1, 2, -2, NAN, NAN], [0, 9, *[NAN] * 6], [4, 9, 1, -1, 2, -2, 3, -3]]
    assert_array_equal(values, expected)
    assert [positions.holds(positions.layout.pack(x, "x")) for x in datasets] == [True, True, False]
    assert np.isnan(positions(Batch(np.full((1, 4, 1), np.inf), np.zeros(1, int)))).all()


def test_a_length_that_follows_the_inputs_is_not_counted():
    pairs = [({"x": numbered(n)}, {"y": 5 + numbered(n)}) for n in (2, 3, 4)]
    positions, values = named(*pairs, has_inputs=True)
    assert (positions.shapes, values[0].tolist()) == (((2,),), [5, 6])


def test_large_blocks_share_what_small_ones_leave():
    cube = numbered(50, 60, 70)
    positions, values = named({"few": numbered(192), "cube": cube, "long": numbered(9000)})
    assert (positions.shapes, positions.is_whole) == (((192,), (15, 16, 16), (4000,)), False)
    assert_array_equal(values[0], np.r_[:192, cube[:15, :16, :16].ravel(), :4000])
