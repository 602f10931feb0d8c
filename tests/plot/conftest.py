import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def rendered_figures():
    """Render every figure after the test, because Matplotlib raises some errors only then."""
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")
