import stgraph as sg


def test_editing_transforms_leaves_later_models_unchanged():
    expected = repr(sg.Forecaster().transforms)
    sg.Forecaster().transforms[-1].knots = 99
    assert repr(sg.Forecaster().transforms) == expected
