"""Layouts that could pass for other layouts."""

import pytest

from dgtf import InputError
from dgtf.data.known.benchmarks import BENCHMARKS
from dgtf.data.opening import open_data
from tests.data.test_readers import PACS, rows, tree

PLAIN = [(domain, label, "") for domain in "ab" for label in ("bike", "mug")]


def grid(root, layout, splits=("",)):
    return tree(root, *(layout.format(d=d, c=c, s=s) + "/1.png" for d, c, _ in PLAIN for s in splits))


@pytest.mark.parametrize("layout", ["{d}/{s}/{c}", "{s}/{d}/{c}", "{d}/images/{s}/{c}", "{d}/{s}/images/{c}"])
def test_a_folder_of_everything_beside_the_splits_is_left_out(tmp_path, layout):
    grid(tmp_path, layout, ["full", "train", "crossval", "test"])
    assert rows(tmp_path) == [(d, c, split) for d, c, _ in PLAIN for split in ("test", "train", "val")]


@pytest.mark.parametrize("layout", ["{d}/{s}/{c}", "{s}/{d}/{c}"])
def test_an_unknown_folder_beside_the_splits_is_refused(tmp_path, layout):
    with pytest.raises(InputError, match="extra lies beside the split"):
        rows(grid(tmp_path, layout, ["extra", "train", "test"]))


def test_test_is_a_domain_beside_other_domains(tmp_path):
    tree(tmp_path, "train/cat/1.png", "test/cat/1.png", "external/cat/1.png")
    assert rows(tmp_path) == [(domain, "cat", "") for domain in ("external", "test", "train")]


@pytest.mark.parametrize("layout", ["{d}/images/{c}", "{d}/{d}/{c}", "{d}/export/day1/{c}", "{d}/{c}/images"])
def test_a_folder_between_domain_and_class_is_not_the_class(tmp_path, layout):
    assert rows(grid(tmp_path, layout)) == PLAIN


def test_masks_beside_images_are_not_a_class_and_one_such_domain_keeps_its_name(tmp_path, caplog):
    assert rows(grid(tmp_path, "{d}/{s}/{c}", ["images", "masks"])) == PLAIN
    assert "Left out beside it: masks" in caplog.text
    assert rows(tmp_path / "a") == rows(tmp_path / "a/images") == PLAIN[:2]


def test_a_domains_only_class_may_have_folders_inside(tmp_path):
    tree(grid(tmp_path, "{d}/{c}"), "c/mug/monday/1.png", "c/mug/tuesday/1.png")
    assert rows(tmp_path) == [*PLAIN, ("c", "mug", ""), ("c", "mug", "")]


@pytest.mark.parametrize("link", ["a/mug/link", "a/link", "link"])
@pytest.mark.parametrize("target", ["data", "."])
def test_a_link_that_leads_back_up_is_not_followed(tmp_path, caplog, link, target):
    root = grid(tmp_path / "data", "{d}/{c}")
    (root / link).symlink_to(tmp_path / target)
    assert rows(root) == PLAIN
    assert caplog.text.count("leads back up") == 1


def test_a_link_into_another_domain_is_left_out_and_one_to_other_storage_is_followed(tmp_path, caplog):
    root = grid(tmp_path / "data", "{d}/{c}")
    (root / "a/mug/other").symlink_to(root / "b")
    (root / "c").symlink_to(tree(tmp_path / "disk", "mug/1.png"))
    (tmp_path / "disk/mug/home").symlink_to(root)
    (root / "b/mug/more").symlink_to(tree(tmp_path / "late", "1.png"))
    assert rows(root) == [*PLAIN, ("b", "mug", ""), ("c", "mug", "")]
    assert "into another class or domain" in caplog.text


@pytest.mark.parametrize("wrong", [1, 7])
def test_one_wrong_number_in_a_list_is_named(tmp_path, wrong):
    for domain in "ab":
        paths = [f"{domain}/{label}/{n}.png" for label in ("bike", "mug") for n in range(2)]
        numbers = [wrong if domain == "b" else 0, 0, 1, 1]
        (tree(tmp_path, *paths) / f"{domain}.txt").write_text("".join(map("{} {}\n".format, paths, numbers)))
    with pytest.raises(InputError, match=f"b.txt, line 1 gives the folder 'bike' the number {wrong}, but line 2 .* 0"):
        rows(tmp_path)


def test_a_list_whose_folders_are_domains_still_uses_its_numbers(tmp_path):
    lines = {f"{domain}/{n}.png": n % 2 for domain in "ab" for n in range(4)}
    (tree(tmp_path, *lines) / "list.txt").write_text("".join(f"{path} {n}\n" for path, n in lines.items()))
    assert rows(tmp_path) == [(domain, label, "") for domain in "ab" for label in "0011"]


def test_domainnets_full_lists_do_not_pass_for_mini_domainnet(tmp_path):
    for domain in (*BENCHMARKS["mini_domainnet"].domains, "infograph", "quickdraw"):
        tree(tmp_path, f"{domain}/axe/1.jpg", f"{domain}/bee/1.jpg")
        (tmp_path / f"{domain}_train.txt").write_text(f"{domain}/axe/1.jpg 0\n{domain}/bee/1.jpg 1\n")
    with pytest.raises(InputError, match="more than mini-DomainNet.*infograph.*splits_mini"):
        open_data(str(tmp_path), "mini_domainnet")
    assert open_data(str(tmp_path)).notes == ()


def test_a_benchmarks_recipe_notes_other_classes_and_counts(tmp_path, caplog):
    (note,) = open_data(str(tree(tmp_path, *(f"{domain}/dog/1.png" for domain in PACS))), "pacs").notes
    assert "1 classes, not 7; art_painting has 1 images, not 2,048" in note
    assert note in caplog.text


def test_real_pacs_is_the_benchmark(real_data):
    assert open_data(str(real_data / "pacs"), "pacs").notes == ()


def test_pacs_skips_its_known_damaged_file_only_where_it_is_damaged(tmp_path):
    known = "sketch/dog/n02103406_4068-1.png"
    tree(tmp_path, known, *(f"{domain}/dog/1.png" for domain in PACS))
    assert known in open_data(str(tmp_path), "pacs").paths
    for path in (known, "sketch/dog/1.png"):
        (tmp_path / path).write_bytes(b"")
    index = open_data(str(tmp_path), "pacs")
    assert list(index.paths) == [f"{domain}/dog/1.png" for domain in PACS]
    assert f"Skipped {known}" in index.notes[-1]
