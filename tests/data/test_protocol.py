import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from dgtf import InputError
from dgtf.data.batches import BatchOrder, Examples
from dgtf.data.index import Index, Row
from dgtf.data.protocol import label_numbers, select_sources
from dgtf.recipe.schema import DataSettings


def rows_of(counts, group=lambda number: ""):
    return [Row(f"{d}/{c}/{n}.png", c, d, "", group(n)) for (d, c), count in counts.items() for n in range(count)]


def split(rows, **settings):
    return select_sources(Index.from_rows(Path(), rows), DataSettings(**settings))


def test_the_split_is_stratified_and_depends_on_neither_order_nor_target():
    rows = rows_of({("a", "x"): 100, ("a", "y"): 20, ("b", "x"): 50, ("b", "y"): 3, ("c", "z"): 30})
    held = split(rows, target="C").validation
    assert Counter(held.domains + held.labels) == {"ax": 10, "ay": 2, "bx": 5, "by": 1}
    random.Random(0).shuffle(rows)
    again = split(rows, target="b").validation
    assert list(again[again.domains == "a"].paths) == list(held[held.domains == "a"].paths)


def test_a_group_stays_on_one_side_across_classes_and_domains():
    sources = split(rows_of({(d, c): 60 for d in "ab" for c in "xy"}, group=lambda number: f"patient {number // 3}"))
    assert not set(sources.train.groups) & set(sources.validation.groups)
    assert len(sources.validation) == 24


def test_a_given_split_that_parts_a_group_is_refused():
    with pytest.raises(InputError, match="group 'p' has both"):
        split([Row("1", "x", "a", "train", "p"), Row("2", "y", "a", "val", "p")])


def test_labels_come_from_the_sources_names_never_from_positions():
    sources = split(rows_of({("a", "cat"): 4, ("a", "Sea Lion"): 5, ("b", "sea_lion"): 4, ("c", "ant"): 4}), target="c")
    assert sources.classes == ["Sea Lion", "cat"]
    assert list(label_numbers(np.array(["CAT", "ant", "sea lion"]), sources.classes)) == [1, -1, 0]


def test_names_that_differ_only_in_case_are_two_classes_only_if_every_domain_says_so():
    assert split(rows_of({(d, c): 3 for d in "ab" for c in ("Q", "q", "-1", "1")})).classes == ["-1", "1", "Q", "q"]
    with pytest.raises(InputError, match="only in case or spacing"):
        split(rows_of({("a", "Q"): 3, ("a", "q"): 3, ("b", "q"): 3}))


def order_of(balance_classes, seed=0):
    index = Index.from_rows(Path(), rows_of({("a", "x"): 36, ("a", "y"): 4, ("b", "x"): 5, ("b", "y"): 5}))
    examples = Examples(index, label_numbers(index.labels, ["x", "y"]), None, {})
    return index, BatchOrder(examples, 8, seed, balance_classes)


def test_batches_are_balanced_cover_each_domain_and_depend_on_seed_and_step_alone():
    index, order = order_of(False)
    batches = np.array([order.rows(step) for step in range(10)])
    assert (index.domains[batches] == np.array(["a", "b"] * 4)).all()
    assert Counter(batches.ravel()) == {row: 1 if row < 40 else 4 for row in range(50)}
    np.testing.assert_array_equal(order_of(False)[1].rows(7), batches[7])
    assert (order_of(False, seed=1)[1].rows(7) != batches[7]).any()


def test_balanced_classes_are_drawn_equally_often():
    index, order = order_of(True)
    assert Counter(index.labels[np.concatenate([order.rows(step) for step in range(10)])]) == {"x": 40, "y": 40}
