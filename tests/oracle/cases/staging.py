"""Staging areas."""

import numpy as np
from toolkit import ANY, case


@case("Stage Unstage StagePeek StageSize StageClear")
def staging_area(g):
    dtypes = [g.pick(ANY) for _ in range(g.int(1, 3))]
    area = {"shared_name": "area", "capacity": g.pick(0, 3)}
    count = g.int(1, 3)
    for _ in range(count):
        g.step(g.raw("Stage", [g.tensor(dtype) for dtype in dtypes], **area))
    area["dtypes"] = dtypes
    g.step(g.raw("StagePeek", np.int32(g.int(0, count - 1)), **area))
    g.step(g.raw("Unstage", **area))
    g.step(g.raw("StageSize", **area))
    g.step(g.raw("StageClear", **area))
    return g.raw("StageSize", **area)
