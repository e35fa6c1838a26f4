import numpy as np

from retailkit.adapt.methods.clustering import ClusterMatcher, l2_normalise


def around(centres):
    rows = np.repeat(centres, 10, axis=0)
    return l2_normalise(rows + np.random.default_rng(0).normal(0, 0.02, rows.shape))


def matcher_of(source, target):
    return ClusterMatcher(around(source), np.arange(10 * len(source)) // 10, around(target))


def classes(found):
    return found.classes[found.clusters[::10]].tolist()


def test_an_absent_product_does_not_claim_an_unknown_one():
    a, b, absent, other = np.eye(4)
    matcher = matcher_of([a, b, absent], [a, b, absent + 1.2 * other])
    found = matcher.k_means(3)
    assert classes(found) == [0, 1, 2] and classes(matcher.without_weak_matches(found, 0.85)) == [0, 1, -1]


def test_a_tolerance_parts_an_unknown_product_from_its_known_neighbour():
    a, b, other = np.eye(3)
    matcher = matcher_of([a, b], [a, b, b + other / 2])
    assert [len(matcher.search([2, 3], tolerance).centres) for tolerance in (0, 0.05)] == [2, 3]


def test_a_known_product_may_have_two_clusters():
    a, b, other = np.eye(3)
    matcher = matcher_of([a, b], [a, b, b + other / 5, b + other])
    assert classes(matcher.with_near_matches(matcher.k_means(4), 0.95)) == [0, 1, 1, -1]
