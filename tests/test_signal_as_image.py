import numpy as np
import pytest

import runner

SIGNAL = np.array([0.0, 4, 8, 4, 0])
SMOOTHED = np.convolve(SIGNAL, [0.25, 0.5, 0.25], "same")
ROW, COLUMN = [0.25, 0.5, 0.25], [[0.25], [0.5], [0.25]]
BLUR = np.outer(ROW, ROW).tolist()


def filtered(source, *overrides, **conv):
    np.savetxt("column.csv", SIGNAL)
    np.savetxt("row.csv", SIGNAL[None], delimiter=",")
    layers = [{"type": "conv", "mode": "same", **conv}]
    return runner.run({"input": {"source": source}, "layers": layers, "timing": {"repeats": 0}}, overrides).output


@pytest.mark.parametrize(
    ("source", "conv"),
    [
        ("column.csv", {"kernel": ROW}),
        ("column.csv", {"kernel": ROW, "boundary": "edge"}),
        ("column.csv", {"kernel": BLUR}),
        ("row.csv", {"kernel": "gaussian", "size": 3}),
        (SIGNAL.tolist(), {"kernel": COLUMN}),
    ],
)
def test_a_kernel_across_a_signal_is_refused(source, conv):
    with pytest.raises(runner.ConfigError, match=r"input\.layout=w if .* input\.layout=hw"):
        filtered(source, **conv)


def test_the_advice_works_and_right_results_are_let_through():
    right = [
        filtered("column.csv", "input.layout=w", kernel=ROW),
        filtered("column.csv", kernel=COLUMN),
        filtered("row.csv", kernel=ROW),
        filtered("row.csv", kernel=BLUR, boundary="edge"),
    ]
    np.testing.assert_allclose([output.ravel() for output in right], [SMOOTHED] * len(right))
    np.testing.assert_allclose(filtered("column.csv", kernel=ROW, mode="full")[0, :, :, 0], np.outer(SIGNAL, ROW))
    assert filtered("column.csv", "input.layout=hw", kernel=ROW).ravel().tolist() == (SIGNAL / 2).tolist()
