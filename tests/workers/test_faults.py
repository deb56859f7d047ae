import json
import os

import pytest

from tests.support.chaos import Chaos


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("trees", "faults"), [(20, 8), pytest.param(500, 80, marks=pytest.mark.benchmark)])
def test_no_run_is_lost_and_no_effect_repeated_whatever_breaks(cluster, postgres, redis, llm, trees, faults):
    seed = int(os.environ.get("AGENTS_TEST_SEED", "1"))

    report = Chaos(cluster, postgres, redis, llm, seed).run(trees, faults)

    print(json.dumps({"seed": seed, **report}, indent=2))
    assert report["trees"] >= trees
    assert sum(report["faults"].values()) == faults
    assert report["runs left to newer code"] > 0
