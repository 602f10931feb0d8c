def assert_times_equal(signal, expected_times):
    """Check a signal whose only sensor, `a`, has the values 0.5, 1.5, ... at `expected_times`."""
    assert list(signal.times) == list(expected_times)
    assert signal.sensors == ["a"]
    assert signal.values.ravel().tolist() == [index + 0.5 for index in range(len(expected_times))]
