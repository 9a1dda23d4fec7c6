import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tracenorm.data import images as image_files
from tracenorm.data import prepare
from tracenorm.data.module import ImageDataModule
from tracenorm.errors import InputError
from tracenorm.models.checkpoint import save

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), dtype=np.uint8)
TINY = {"name": "resnet18", "width": 1}


def pooling(outputs, channels=3, **settings):
    layers = nn.Conv2d(channels, outputs, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return {"source": "custom", "factory": lambda: nn.Sequential(*layers)} | settings


def fill(root, *names, pixels=GREY):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("RGB").save(root / name)


def opened(root, model, **settings):
    return prepare(model, {"name": "folder", "path": root} | settings)[1].test


def labelled(root, model, **settings):
    images = opened(root, model, **settings)
    return {images.name(index): label for index, label in enumerate(images.labels.tolist())}


@pytest.mark.parametrize("threads", [1, 2])
def test_an_untidy_folder_reads_as_a_clean_one(tmp_path, request, threads):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    picture, folder = Image.fromarray(GREY), tmp_path / "chat"
    fill(tmp_path, "chat/plain.png", "écureuil/ÉTÉ 猫.PNG", "écureuil/deep/er.Bmp")
    picture.save(folder / "grey.png")
    picture.convert("RGBA").save(folder / "alpha.png")
    picture.convert("P").save(folder / "palette.png", transparency=bytes(range(256)))
    picture.convert("CMYK").save(folder / "print.tif")
    Image.fromarray(GREY.astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(GREY.astype(np.float32) / 255).save(folder / "float.tiff")
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("turned.png", "turned.tif"):
        picture.transpose(Image.Transpose.ROTATE_90).save(folder / name, exif=exif)
    fill(tmp_path, ".ipynb_checkpoints/a.png", "__MACOSX/chat/a.png", "chat/.thumbnails/a.png")
    for stray in (".DS_Store", "chat/Thumbs.db", "chat/._plain.png", "README.txt", "notes/todo.txt"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    (folder / "loop").symlink_to(tmp_path)
    images = opened(tmp_path, pooling(2))
    assert images.labels.tolist() == [0] * 9 + [1] * 2
    assert images.chunks() == [list(range(11))]
    assert torch.equal(images.read(range(11)), (torch.from_numpy(GREY) / 255).expand(11, 3, 6, 8))


def test_mixed_sizes_are_kept_unless_a_size_is_named(tmp_path):
    fill(tmp_path, "a/0.png", "b/2.png", "b/3.png")
    fill(tmp_path, "a/1.png", pixels=GREY.T)
    images = opened(tmp_path, pooling(2))
    assert [images.read(chunk).shape for chunk in images.chunks(size=2)] == [(2, 3, 6, 8), (1, 3, 6, 8), (1, 3, 8, 6)]
    assert opened(tmp_path, pooling(2), size=4).read(range(4)).shape == (4, 3, 4, 4)
    assert opened(tmp_path, pooling(2, channels=1, size=[5, 7])).read(range(4)).shape == (4, 1, 5, 7)
    with pytest.raises(InputError, match=r"differ in size; set data\.size"):
        prepare(TINY, {"name": "folder", "path": tmp_path}, training=True)


@pytest.mark.parametrize("height", [3, 9])
def test_a_model_of_one_size_refuses_mixed_sizes_at_once(tmp_path, height):
    fill(tmp_path, "a.png")
    fill(tmp_path, "b.png", pixels=np.zeros((height, 8), np.uint8))
    with pytest.raises(InputError, match=rf"shape \(3, {height}, 8\).*data\.size"):
        opened(tmp_path, {"source": "custom", "factory": lambda: nn.Sequential(nn.Flatten(), nn.Linear(144, 2))})


@pytest.mark.parametrize("shape", [(50, 37), (31, 64), (9, 9)])
def test_resizing_equals_torchvisions(tmp_path, shape):
    from torchvision import transforms

    fill(tmp_path, "a.png", pixels=np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8))
    theirs = transforms.Compose([transforms.Resize(16), transforms.CenterCrop(14), transforms.ToTensor()])
    images = opened(tmp_path, pooling(2, size=14, crop=0.875))
    assert images.labels is None
    assert torch.equal(images.read([0])[0], theirs(Image.open(tmp_path / "a.png")))


def test_an_image_of_the_models_size_is_not_cropped(tmp_path):
    fill(tmp_path, "a.png")
    assert torch.equal(
        opened(tmp_path, pooling(2, size=[6, 8], crop=0.5)).read([0])[0, 0], torch.from_numpy(GREY) / 255
    )


@pytest.mark.parametrize("name", ["a/bad.png", "a/phone.HEIC"])
@pytest.mark.parametrize("kept", [0, 70])
def test_a_corrupt_image_is_named(tmp_path, name, kept):
    fill(tmp_path, "a/a.png", "b/b.png")
    (tmp_path / name).write_bytes((tmp_path / "a/a.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        opened(tmp_path, pooling(2)).read(range(3))


@pytest.mark.parametrize("limit", ["MAX_PIXELS", "MAX_FILE_BYTES"])
def test_an_image_past_a_limit_is_refused_before_any_is_decoded(tmp_path, monkeypatch, limit):
    fill(tmp_path, "a/a.png", "b/b.png")
    monkeypatch.setattr(image_files, limit, 40)
    monkeypatch.delattr(image_files, "decode")
    with pytest.raises(InputError, match=r"a\.png is past the limit"):
        opened(tmp_path, pooling(2))


@pytest.mark.parametrize(
    ("folders", "model", "settings", "expected"),
    [
        (["Dog", "cat"], pooling(2), {}, [0, 1]),
        (["Dog", "cat"], pooling(3, class_names=["cat", "bird", "dog"]), {}, [2, 0]),
        (["Dog", "cat"], pooling(3), {"class_names": ["bird", "cat", "Dog"]}, [2, 1]),
        (["e\u0301lan", "fox"], pooling(2), {}, [1, 0]),
        (["Dog", "cat"], pooling(3), {"class_names": ["cat", "Dog"]}, "2 names for 3 outputs"),
        (["a", "b"], pooling(2, class_names=["a", "b"]), {"class_names": ["b", "a"]}, "otherwise than the model"),
        (["train", "truck"], pooling(2), {}, [0, 1]),
        (["Dog", "cat"], pooling(3), {}, "data.class_names"),
        (["Dog", "cow"], pooling(2, class_names=["cat", "dog"]), {}, "'cow' is not one of"),
        (["0", "1", "2"], pooling(10), {}, [0, 1, 2]),
        ([f"{i:02}" for i in range(11)], pooling(11), {}, list(range(11))),
        ([str(i) for i in range(11)], pooling(11), {}, "data.numbering"),
        ([str(i) for i in range(11)], pooling(11), {"numbering": "from0"}, list(range(11))),
        ([str(i) for i in range(11)], pooling(11), {"numbering": "sorted"}, [0, 1, *range(3, 11), 2]),
        (["1", "2", "3"], pooling(3), {}, "data.numbering"),
        (["1", "2", "3"], pooling(3), {"numbering": "from1"}, [0, 1, 2]),
        (["1", "2", "3"], pooling(3), {"numbering": "from0"}, "out of range"),
        (["0", "2"], pooling(3), {}, "data.numbering"),
        (["0", "2"], pooling(3, class_names=[2, 1, 0]), {}, [2, 0]),
    ],
)
def test_folder_names_map_to_classes_or_stop(tmp_path, folders, model, settings, expected):
    fill(tmp_path, *(f"{name}/a.png" for name in folders))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            opened(tmp_path, model, **settings)
    else:
        found = labelled(tmp_path, model, **settings)
        assert [found[f"{name}/a.png"] for name in folders] == expected


def test_an_image_outside_the_class_folders_is_named(tmp_path):
    fill(tmp_path, "a/a.png", "b/b.png", "loose.png")
    with pytest.raises(InputError, match=r"loose\.png is in no class folder"):
        opened(tmp_path, pooling(2))


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,2\nb é.png,0\n",
        "\ufeffFile Name;Label;note\r\n\r\nb é.png;0;x,y\r\n a.png ; 2,0 ;\r\n;;\r\n",
        "Labels of my images\n\nid\tlabel\timage\n1\t2.0\tA.PNG\n2\t00\tb e\u0301.png",
        'sep=,\n,"class","path"\n0,"2","C:\\pictures\\a.png"\n1,"0","./b é.png"\n',
        "a,2\nb é,0\n",
        "file,label\na.png,2.000000000000000000e+00\nb é.png,0E+00\n",
    ],
)
def test_labels_files_as_people_save_them(tmp_path, text):
    fill(tmp_path, "a.png", "b é.png")
    (tmp_path / "Labels.CSV").write_bytes(text.encode())
    assert labelled(tmp_path, pooling(3)) == {"a.png": 2, "b é.png": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"file,label\na.png,1\nc.png,0", "line 3: 'c.png' is no image"),
        (b"file,label\na.png,1\nb.png,", "line 3: b.png has no label"),
        (b"file,label\na.png,1\na.png,0", "labelled otherwise"),
        (b"file,label\na.png,1\nb.png,3", "label 3 is out of range"),
        (b"file,label\na.png,1\nb.png,n/a", "stands among class numbers"),
        (b"file,label\na.png,Cat\nb.png,cat", "may be one class"),
        (b"a.png,1,2\nb.png,0,1", "no header"),
        (b"file,label\n", "lists no image"),
        ("file,label\na.png,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_labels_files_are_refused(tmp_path, text, message):
    fill(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_bytes(text)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, pooling(3))


def test_images_that_the_table_leaves_out_are_named(tmp_path, caplog):
    fill(tmp_path, "a.png", "b.png")
    (tmp_path / "mine.csv").write_text("file,label,target\nb.png,1,2")
    images = opened(tmp_path, pooling(3), labels="mine.csv")
    assert (images.labels.tolist(), images.targets.tolist()) == ([1], [2])
    assert "a.png" in caplog.text


def test_imagenet_streams_random_cuts_and_tests_on_val(tmp_path):
    fill(tmp_path, *(f"train/{name}/{i}.JPEG" for name in ("n01", "n02", "n03") for i in range(3)), "val/n03/0.JPEG")
    config = {"name": "imagenet", "root": tmp_path, "augment": {"min_area": 0.08}}
    _, data = prepare(TINY, config, training=True)
    [(images, _)], [(again, _)] = (ImageDataModule(data).train_dataloader() for _ in range(2))
    assert images.shape == (8, 3, 224, 224)
    assert torch.equal(images, again)
    assert len(images.unique(dim=0)) == 8
    assert prepare(pooling(3), config)[1].test.labels.tolist() == [2]


def test_a_model_is_never_tested_on_the_images_it_learned_from(tmp_path):
    root, checkpoint = tmp_path / "images", tmp_path / "a.ckpt"
    fill(root, *(f"{name}/{i}.png" for name in "ab" for i in range(10)))
    model, data = prepare(TINY, {"name": "folder", "path": root, "test_fraction": 0.3}, training=True)
    save(checkpoint, model, {"name": "standard"}, data.config, data.info)
    assert len(data.test) == 6
    assert not set(data.test.files) & set(data.splits["train"].files)
    copy = shutil.copytree(root, tmp_path / "copy")
    for config in (None, {"name": "folder", "path": copy}):
        assert prepare(None, config, checkpoint)[1].test.files == data.test.files
    fill(root, "a/new.png")
    with pytest.raises(InputError, match="changed since the model was trained"):
        prepare(None, None, checkpoint)


def test_the_fingerprint_follows_the_files(tmp_path):
    fill(tmp_path, "a/a.png", "b/b.png")
    _, data = prepare(pooling(2), {"name": "folder", "path": tmp_path})
    before = data.fingerprint()
    fill(tmp_path, "b/b.png", pixels=GREY[:2])
    assert data.fingerprint() != before


@pytest.mark.parametrize(("name", "pixels"), [("a.tif", GREY.astype(np.int32)), ("a.png", GREY.astype(np.uint16) * 16)])
def test_images_that_use_few_of_their_bits_are_not_read_as_black(name, pixels, tmp_path, caplog):
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(InputError, match=rf"{name}, use at most 12 bits"):
        opened(tmp_path, pooling(2))
    fill(tmp_path, "plain.png")
    opened(tmp_path, pooling(2))
    assert "nearly black" in caplog.text
    caplog.clear()
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "bright.png")  # so the other is merely dark
    assert len(opened(tmp_path, pooling(2))) == 3
    assert not caplog.text
