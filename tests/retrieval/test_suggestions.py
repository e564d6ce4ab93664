from types import SimpleNamespace

import numpy as np
import pytest

from groundlink.retrieval.suggestions import likeliest


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_all_assets_at_once_get_what_each_would_alone(kept):
    rng = np.random.default_rng(kept)
    owners = rng.permutation(np.append(np.arange(40), rng.integers(20, size=60)))
    events = np.argsort(rng.random((100, 5)))[:, :kept]
    chances, new = rng.random((100, kept)) / 2, rng.random(100) / 2
    beliefs = SimpleNamespace(events=events, chances=chances, new=new)
    for owner, (event, probability, row) in enumerate(
        zip(*likeliest(beliefs, owners), strict=True)
    ):
        own = np.flatnonzero(owners == owner)
        means = {e: (chances * (events == e))[own].sum() / len(own) for e in range(5)}
        means[-1] = new[own].mean()
        assert event == max(means, key=means.get)
        assert probability == pytest.approx(means[event] / max(1, sum(means.values())))
        support = new if event < 0 else (chances * (events == event)).sum(axis=1)
        assert row == own[support[own].argmax()]
