import numpy as np

from retailkit.adapt.methods.clustering import l2_normalise, search_clusters, with_near_matches, without_weak_matches


def around(*centres):
    rows = np.repeat(centres, 10, axis=0)
    return l2_normalise(rows + np.random.default_rng(0).normal(0, 0.02, rows.shape))


def test_an_absent_product_does_not_claim_an_unknown_one():
    a, b, absent, other = np.eye(4)
    source, labels = around(a, b, absent), np.arange(30) // 10
    found = search_clusters(source, labels, around(a, b, absent + 1.2 * other), [3], 0, 0)
    assert found.classes[found.clusters[::10]].tolist() == [0, 1, 2]
    assert without_weak_matches(found, source, labels, 0.85).classes[found.clusters[::10]].tolist() == [0, 1, -1]


def test_a_tolerance_parts_an_unknown_product_from_its_known_neighbour():
    a, b, other = np.eye(3)
    source, labels, target = around(a, b), np.arange(20) // 10, around(a, b, b + other / 2)
    assert [len(search_clusters(source, labels, target, [2, 3], tolerance, 0).centres) for tolerance in (0, 0.05)] == [
        2,
        3,
    ]


def test_a_known_product_may_have_two_clusters():
    a, b, other = np.eye(3)
    source, labels = around(a, b), np.arange(20) // 10
    found = search_clusters(source, labels, around(a, b, b + other / 5, b + other), [4], 0, 0)
    assert with_near_matches(found, source, labels, 0.95).classes[found.clusters[::10]].tolist() == [0, 1, 1, -1]
