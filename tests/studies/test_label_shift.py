from collections import Counter

from ida.data.domain import Domain, Sample
from ida.studies.datasets.label_shift import cut_classes, long_tail


def domain(classes, each):
    names = [(c, f"{c}{i}") for c in classes for i in range(each)]
    return Domain("target", tuple(Sample(name, name, label) for label, name in names))


def sizes(target):
    return sorted(Counter(s.label for s in target.samples).values())


def test_the_cut_keeps_every_third_class_of_the_sorted_names():
    cut = cut_classes(domain("gfedcba", 2))
    assert cut.classes == ("a", "d", "g")
    assert len(cut) == 6


def test_the_tail_falls_geometrically_and_loses_no_class():
    assert sizes(long_tail(domain("abc", 100), seed=0)) == [10, 32, 100]
    assert sizes(long_tail(domain("abc", 2), seed=0)) == [1, 1, 2]


def test_the_tail_depends_on_the_seed_and_not_on_the_order():
    target = domain("abcde", 20)
    backwards = target.take(reversed(range(100)))
    assert long_tail(target, 1).digest == long_tail(backwards, 1).digest
    assert long_tail(target, 1).digest != long_tail(target, 2).digest
