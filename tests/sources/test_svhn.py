"""SVHN's MATLAB files."""

import numpy as np
import pytest

from tests.container_files import write_svhn
from tests.sources.reading import check, fails
from tests.support import put


@pytest.mark.parametrize(("compress", "label_type"), [(True, np.uint8), (False, np.uint8), (True, np.float64)])
def test_svhn(data, compress, label_type):
    check(data, write_svhn(data, compress=compress, label_type=label_type))


def test_matlab_7_3(data):
    fails(put(data / "train_32x32.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(500)), "7.3", "-v7")
