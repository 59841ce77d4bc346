"""The frozen graphs of tf-graphs.zip, against TensorFlow's own results."""

import pytest
from tensorflow_graphs import CASES, check

from samediff import UnsupportedError

pytestmark = pytest.mark.skipif(not CASES, reason="needs ../shared/data/tf-graphs.zip")

# Every other graph must match.
REFUSED = {
    "draw_bounding_boxes/float32_input": "DrawBoundingBoxesV2",
    "non_max_suppression/float32_with_thresholds_4": "iou_threshold must be from 0 to 1",
    "non_max_suppression_v5/float32_with_thresholds_soft_nms_sigma": "soft_nms_sigma",
}
QUICK = set(list(CASES)[::70])


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
)
def test_graph_matches_tensorflow_or_is_refused(case):
    if case in REFUSED:
        with pytest.raises(UnsupportedError, match=REFUSED[case]):
            check(case)
    else:
        check(case)
