"""Datasets of pictures, laid out as people bring them."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import QUICK, cli, folder_of, record_of, refusal, write_config
from input_helpers import all_values, decided, noise, opened, save_image

from runner.errors import ConfigError

SEEDS = itertools.count()


def make(counts):
    """Folders below d, with so many distinct pictures in each. A name may hold {a,b}."""
    for pattern, count in counts.items():
        choices = [part.split(",") for part in re.split("[{}]", pattern)]
        for name, i in itertools.product(map("".join, itertools.product(*choices)), range(count)):
            save_image(Path("d", name, f"{i}.png"), noise(4, 4, seed=next(SEEDS)))


def advised(message):
    """The settings of the first `input.splits` that a message offers."""
    [override] = shlex.split(re.search(r"'input\.splits=.*?}'", message)[0])
    return {"splits": yaml.safe_load(override.partition("=")[2].replace(":", ": "))}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training", "Testing"),
        ("TRAIN", "Valid"),
        ("TrainImages", "ValImages"),
        ("trainset", "testset"),
        ("train2017", "val2017"),
        ("archive/GTSRB/Final_Training/Images", "archive/GTSRB/Final_Test/Images"),
        ("Training Data", "Validation Data"),
    ],
)
def test_splits_under_other_names(train, test):
    make({f"{train}/{{cats,dogs}}": 10, f"{test}/{{cats,dogs}}": 3})
    found = decided("d")
    assert (found.classes, found.sizes) == (["cats", "dogs"], {"train": 18, "validation": 2, "test": 6})
    assert found.origins["test"] == f"{test}/"
    assert opened("d").count == 6


def test_own_validation_split():
    make({"train/{a,b}": 10, "valid/{a,b}": 4, "test/{a,b}": 3})
    assert decided("d").origins == {"train": "train/", "validation": "valid/", "test": "test/"}
    assert decided("d").sizes == {"train": 20, "validation": 8, "test": 6}
    assert decided("d", validation=0).sizes == {"train": 20, "test": 6}
    assert "validation split" in decided("d", validation=0).notes
    carved = decided("d", splits={"train": "train", "test": "test"})
    assert (carved.sizes["validation"], "valid/" in carved.notes) == (2, True)
    assert opened("d", splits={"test": "Train/"}).count == 20


@pytest.mark.parametrize("unlabelled", ["test", "test/images", "test/test", "test/unknown", "seg_pred/seg_pred"])
def test_pictures_without_labels_are_left_out_with_a_word(unlabelled):
    make({"train/{a,b}": 10, "val/{a,b}": 3, unlabelled: 4})
    found = decided("d")
    assert (found.classes, found.sizes["test"], found.origins["test"]) == (["a", "b"], 6, "val/")
    assert f"passed over {unlabelled.split('/')[0]}/" in found.notes


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ({"photos/{a,b,c}": 5}, ["a", "b", "c"]),
        ({"archive/photos/photos/{a,b}/images": 5}, ["a", "b"]),
        ({"train/{a,b}": 5}, ["a", "b"]),
        ({"{bus,car,train}": 5}, ["bus", "car", "train"]),
        ({"{car,train}": 5}, ["car", "train"]),
        ({"{invalid,valid}": 5}, ["invalid", "valid"]),
        ({"{ant,bee,bullet_train,cow,test_tube}/images": 5}, ["ant", "bee", "bullet_train", "cow", "test_tube"]),
        ({"{contest,latest}": 5}, ["contest", "latest"]),
        ({"{masks,no_masks}": 5}, ["masks", "no_masks"]),
        ({"cat/{x,y}": 3, "dog/{p,q}": 3}, ["cat", "dog"]),
        ({"{a,b}/{train,test}": 5}, ["a", "b"]),
        ({"train/{Cat,Sea_Lion}": 5, "test/{cat,sea lion}": 2}, ["Cat", "Sea_Lion"]),
        ({"train/{A,B}": 5, "test/{a,b}": 2}, ["A", "B"]),
        ({"train/{00000,00001}": 5, "test/{0,1}": 2}, ["00000", "00001"]),
        ({"train/{a,b}": 5, "test/a/{x,y}": 2}, ["a", "b"]),
    ],
)
def test_classes(layout, classes):
    make(layout)
    assert decided("d").classes == opened("d").classes == classes


@pytest.mark.parametrize(
    ("clutter", "word"),
    [
        ("", "0.png"),
        ("train", "train/0.png"),
        ("test", "test/0.png"),
        ("samples", "samples/"),
        ("train/thumbnails", "train/thumbnails/"),
        ("train/{a,b}/_thumbs", "train/a/_thumbs/, train/b/_thumbs/"),
        ("train/a/.ipynb_checkpoints", ".ipynb_checkpoints/"),
        ("train/a/@eaDir/0.png", ""),
        ("__MACOSX/train/a", ""),
        ("d/{train,test}/{a,b}", "passed over d/"),
    ],
)
def test_clutter_among_splits(clutter, word):
    make({"train/{a,b}": 10, "test/{a,b}": 3, clutter: 1})
    found = decided("d", validation=0)
    assert (found.classes, found.sizes, opened("d").count) == (["a", "b"], {"train": 20, "test": 6}, 6)
    assert word in found.notes


@pytest.mark.parametrize("clutter", ["", "Thumbnails", "a/thumbs", "test", ".cache", "a/masks"])
def test_clutter_among_classes(clutter):
    make({"{a,b}/images": 10, clutter: 1})
    source = opened("d")
    assert (source.classes, source.count) == (["a", "b"], 20)
    assert (clutter or "0.png") in source.describe(None)["notes"][0]


def test_class_that_is_named_like_clutter():
    make({"{fist,palm,thumbs}": 2})
    assert "input.classes" in opened("d").describe(None)["notes"][0]
    assert opened("d", classes=["fist", "palm", "thumbs"]).labels.tolist() == [0, 0, 1, 1, 2, 2]


def test_loose_pictures_beside_folders():
    make({"": 8, "{a,b}": 10})
    source = opened("d")
    assert (source.count, source.labels) == (8, None)
    [note] = source.describe(None)["notes"]
    assert "a/, b/" in note and opened(note.split("'")[1]).count == 28
    assert sum(decided("d").sizes.values()) == 20 and "and 4 more" in decided("d").notes


def test_results_of_earlier_runs_are_not_pictures_to_read():
    make({"": 1, "runs/{first,second}/images": 4})
    for run, name in itertools.product(("first", "second"), ("config.yaml", "result.json")):
        Path("d/runs", run, name).touch()
    assert (opened("d").count, opened("d").describe(None)) == (1, {"notes": []})


@pytest.mark.parametrize("beside", [{"figures": 2}, {"test": 30}])
def test_wrapper_beside_other_pictures(beside):
    make({"photos/{a,b}": 10, **beside})
    with pytest.raises(ConfigError, match=r"make d.photos the source"):
        opened("d")
    assert opened("d/photos").classes == ["a", "b"]


@pytest.mark.parametrize(("name", "row"), [("labels", "{}.png,0.5"), ("sizes", "{}.png,16"), ("metadata", "{}.png")])
def test_other_tables_beside_pictures_are_not_labels(name, row):
    make({"": 2})
    write_table(f"d/{name}.csv", "file,value", row.format(0), row.format(1))
    assert opened("d").labels is None


def test_link_to_a_folder_above_is_not_followed():
    make({"{a,b}": 2})
    Path("d/a/up").symlink_to("..")
    assert opened("d").count == 4


def test_dataset_that_holds_itself_twice():
    make({"{a,b}": 5})
    shutil.copytree("d", "copy")
    shutil.move("copy", "d/flowers")
    assert (decided("d").classes, "flowers/: a copy" in decided("d").notes) == (["a", "b"], True)
    save_image(Path("d/flowers/a/new.png"), noise(4, 4))
    with pytest.raises(ConfigError, match=r"flowers/ holds class folders.*not a copy"):
        opened("d")


def test_identical_files_are_counted():
    make({"train/{a,b}": 10, "test/{a,b}": 3})
    assert (decided("d").identical, decided("d").notes) == (0, "")
    shutil.copy("d/train/a/4.png", "d/test/a/again.png")
    shutil.copy("d/train/b/1.png", "d/test/a/other.png")
    found = decided("d", validation=0)
    assert (found.identical, found.sizes["test"]) == (2, 8)
    assert re.search(r"repeat another: 2, such as .*(again|other)\.png", found.notes)


@pytest.mark.parametrize("names", ["learn,holdout", "train,holdout", "2019 fit,check"])
def test_advice_on_splits_with_unknown_names(names):
    first, second = names.split(",")
    make({f"{first}/{{a,b}}": 10, f"{second}/{{a,b}}": 3})
    with pytest.raises(ConfigError) as refusal:
        opened("d")
    found = decided("d", validation=0, **advised(str(refusal.value)))
    assert (found.classes, found.sizes) == (["a", "b"], {"train": 20, "test": 6})
    assert opened("d", splits=False).classes == sorted([first, second])
    with pytest.raises(ConfigError, match=r"input\.splits"):
        opened("d", classes=["cat", "dog"])


def test_advice_works_on_the_command_line_and_the_run_repeats():
    make({"2019 fit/{a,b}": 4, "check/{a,b}": 1})
    write_config("experiment/pets", {"input": {"source": "d"}, "layers": [{"type": "flatten"}]})
    [override] = shlex.split(re.search(r"'input\.splits=.*?}'", refusal("+experiment=pets"))[0])
    run = folder_of(cli("+experiment=pets", override, *QUICK))
    assert record_of(run)["output"]["shape"][0] == 2
    shutil.rmtree("d")
    cli("rerun", run)


def test_two_splits_for_one_role():
    make({"train/{a,b}": 5, "test_{easy,hard}/{a,b}": 2})
    with pytest.raises(ConfigError, match="test_easy/, test_hard/") as refusal:
        opened("d")
    assert decided("d", **advised(str(refusal.value))).origins["test"] == "test_easy/"
    with pytest.raises(ConfigError, match="did you mean test_hard"):
        opened("d", splits={"test": "test_hart"})


def test_splits_without_labels_are_never_classes():
    make({"{train,test}": 5})
    with pytest.raises(ConfigError, match=r"no class folders.*run without labels on d.test"):
        opened("d")
    assert opened("d/test").count == 5


def test_one_class_opens_but_does_not_train():
    make({"c": 10})
    assert opened("d", training=True).classes == ["c"]
    with pytest.raises(ConfigError, match="two classes or more"):
        decided("d")


def test_test_class_that_training_lacks():
    make({"train/{cat,dog}": 5, "test/{cats,dog}": 2})
    with pytest.raises(ConfigError, match=r"test/ has examples of cats, and train/ has none.*input\.classes"):
        decided("d")
    assert decided("d", classes=["cat", "dog", "cats"]).sizes["test"] == 4


def write_table(path, *rows):
    Path(path).write_text("\n".join(rows) + "\n")


@pytest.mark.parametrize(
    "rows",
    [
        ["filename,label", "img/1.png,dog", "img/0.png,cat"],
        ["My pets", "", "Label;File", "dog;img\\1.png", "cat;img\\0.png"],
        ["file_name,species", "1.png,dog", "0.png,cat"],
        ["id,breed", "1,dog", "0,cat"],
        [",path,width,class", "0,/home/me/img/1.png,4,dog", "1,/home/me/img/0.png,4,cat"],
        ["filename, cat, dog", "1.png, 0, 1", "0.png, 1, 0"],
        ["img/1.png dog", "img/0.png cat"],
    ],
)
def test_table_of_files(rows):
    make({"img": 3})
    write_table("d/t.csv", *rows)
    source = opened("d/t.csv")
    assert (source.names, source.labels.tolist(), source.classes) == (["1", "0"], [1, 0], ["cat", "dog"])
    np.testing.assert_array_equal(all_values(source), all_values(opened("d/img"))[[1, 0]])
    assert source.describe(None)["notes"] == ["passed over 2.png: not in t.csv"]
    assert Path("d/t.csv") in source.files


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["file,label", "a/0.png,x", "9.png,y"], "row 3 names '9.png'"),
        (["file,label", "0.png,x"], "row 2 may mean"),
        (["file,label", "a/0.png,x", "a/0.png,y"], "rows 2 and 3 both name"),
        (["file,label", "a/0.png,x", "b/0.png,"], "label in row 3 is empty"),
        (["file,age,sex", "a/0.png,31,f"], "input.label_column"),
    ],
)
def test_doubtful_table_of_files(rows, message):
    make({"{a,b}": 1})
    write_table("d/t.csv", *rows)
    with pytest.raises(ConfigError, match=re.escape(message)):
        opened("d/t.csv")


def test_table_of_files_with_splits():
    make({"{train,test}": 4})
    rows = (f"{i}.png,{i % 2},{split}" for split in ("Train", "test") for i in range(4))
    write_table("d/t.csv", "image,target,split", *rows)
    assert decided("d/t.csv", validation=0).sizes == {"train": 4, "test": 4}
    np.testing.assert_array_equal(all_values(opened("d/t.csv")), all_values(opened("d/test")))


def test_hugging_face_metadata():
    make({"{train,test}": 4})
    for split in ("train", "test"):
        write_table(f"d/{split}/metadata.csv", "file_name,label", *(f"{i}.png,{'ab'[i // 2]}" for i in range(4)))
    assert (opened("d").labels.tolist(), decided("d").classes) == ([0, 0, 1, 1], ["a", "b"])
    assert opened("d/test").classes == ["a", "b"]


def test_tiny_imagenet():
    make({"train/{n01,n02}/images": 5, "{val,test}/images": 2})
    write_table("d/val/val_annotations.txt", "0.png\tn02\t0\t0\t3\t3", "1.png\tn01\t0\t1\t3\t3")
    write_table("d/train/n01/n01_boxes.txt", "0.png\t0\t0\t3\t3")
    assert (opened("d").labels.tolist(), decided("d").classes) == ([1, 0], ["n01", "n02"])


def test_gtsrb():
    make({"Train/{0,1,10}": 5, "{Test,Meta}": 2})
    write_table("d/Test.csv", "Width,Height,ClassId,Path", "4,4,10,Test/0.png", "4,4,0,Test/1.png")
    write_table("d/Meta.csv", "Path,ClassId", "Meta/0.png,0", "Meta/1.png,1")
    assert (opened("d").labels.tolist(), decided("d").classes) == ([2, 0], ["0", "1", "10"])


def test_competition_with_a_sample_submission():
    make({"{train,test}": 10})
    for name in ("labels", "sample_submission"):
        write_table(f"d/{name}.csv", "id,breed", *(f"{i},{'ab'[i % 2]}" for i in range(10)))
    found = decided("d", validation=0)
    assert (found.sizes, "test/: no labels" in found.notes) == ({"train": 8, "test": 2}, True)


def test_unread_picture_in_a_class_folder():
    make({"{a,b}": 1})
    Path("d/a/raw.NEF").write_bytes(b"from a camera")
    assert "a/raw.NEF" in opened("d").describe(None)["notes"][0]
    Path("d/c").mkdir()
    Path("d/c/scan.dcm").write_bytes(b"from a scanner")
    assert "c/scan.dcm" in opened("d").describe(None)["notes"][0]
    Path("d/a/x.heic").write_bytes(b"from a phone")
    with pytest.raises(ConfigError, match=r"x\.heic.*convert it to PNG or JPEG, or remove it"):
        opened("d")
