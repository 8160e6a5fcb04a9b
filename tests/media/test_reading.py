import gzip
import shutil
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy.signal import resample_poly

import backpass as bp
from backpass.data.folders import Collection, collect, kind_of
from backpass.data.images import collect_images, image_sizes, read_images
from backpass.data.sounds import collect_sounds, read_clip
from backpass.tasks.sound.encoder import SoundEncoder

GREY = (np.arange(48).reshape(6, 8) * 5).astype(np.uint8)


def pixels(source, channels=1, size=GREY.shape):
    return read_images(collect_images(source), size, channels)


@pytest.mark.parametrize("name", ["L.png", "RGB.bmp", "RGBA.png", "LA.png", "P.gif", "CMYK.tif"])
def test_every_mode_gives_the_same_pixels(name, tmp_path):
    Image.fromarray(GREY).convert(name.partition(".")[0]).save(tmp_path / name)
    assert pixels(tmp_path / name)[0, ..., 0] == pytest.approx(GREY / 255, abs=1e-6)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm"])
def test_sixteen_bits_are_neither_clipped_nor_rounded(name, tmp_path):
    deep = GREY.astype(np.uint16) * 257 + 3
    Image.fromarray(deep).save(tmp_path / name)
    assert pixels(tmp_path / name)[0, ..., 0] == pytest.approx(deep / 65535, abs=1e-6)


def test_transparency_is_white_paper(tmp_path):
    ink = np.dstack([np.zeros((6, 8, 3), np.uint8), 255 - GREY])
    Image.fromarray(ink).save(tmp_path / "ink.png")
    for source in (tmp_path / "ink.png", [ink], [Image.fromarray(ink)]):
        assert pixels(source)[0, ..., 0] == pytest.approx(GREY / 255, abs=0.004)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_exif_rotation(name, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / name, exif=exif)
    assert image_sizes(collect_images(tmp_path), [0]) == [GREY.shape]
    assert pixels(tmp_path)[0, ..., 0] == pytest.approx(GREY / 255, abs=0.04)


def test_one_coloured_image_makes_the_set_coloured():
    red = np.full((20, 9, 3), (255, 0, 0), np.uint8)
    assert pixels([GREY, np.dstack([GREY] * 3)], None).shape == (2, 6, 8, 1)
    mixed = pixels([GREY, red], None)
    assert mixed[0] == pytest.approx(np.dstack([GREY] * 3) / 255)
    assert mixed[1, 3, 3] == pytest.approx([1, 0, 0])


def test_clutter_and_loops_are_passed_over(tmp_path):
    for name in ("a/10.PNG", "a/2.png", "a/._2.png", ".git/1.png", "__MACOSX/a/1.png", "a/x.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    found = collect(tmp_path, "image")
    assert (found.names, found.passed_over, kind_of(tmp_path)) == (
        ["a/2.png", "a/10.PNG"],
        ["a/x.txt"],
        "image",
    )


@pytest.mark.parametrize("kept", [0, 20, 45])
def test_a_broken_image_is_named(kept, tmp_path):
    Image.fromarray(GREY).save(path := tmp_path / "broken.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(bp.DataError, match=r"broken\.png"):
        pixels(tmp_path)


@pytest.mark.parametrize("side", [8, 200])
def test_every_broken_image_is_named_at_once(side, tmp_path, rng):
    """Files of the larger size are read on threads."""
    pictures = rng.integers(0, 256, (70, side, side), np.uint8)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{number}.pgm")
    assert np.array_equal((pixels(tmp_path, size=(side, side))[..., 0] * 255).round(), pictures)
    for number in (3, 68):
        (tmp_path / f"{number}.pgm").write_text("<html>")
    with pytest.raises(bp.DataError, match=r"2 cannot be read: .*/3\.pgm, .*/68\.pgm"):
        pixels(tmp_path)


def test_a_file_of_another_kind_is_not_called_broken(tmp_path):
    (tmp_path / "sales.csv").touch()
    with pytest.raises(bp.DataError, match="takes images"):
        pixels(tmp_path / "sales.csv")


def test_idx_files(tmp_path):
    path = tmp_path / "t-images-idx3-ubyte.gz"
    content = np.array([0x803, 2, 6, 8], ">u4").tobytes() + GREY.tobytes() * 2
    path.write_bytes(gzip.compress(content))
    labels = np.array([0x801, 2], ">u4").tobytes() + bytes([7, 3])
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    assert collect_images(path).classes(None) == [7, 3]
    assert pixels(path)[1, ..., 0] == pytest.approx(GREY / 255)
    path.write_bytes(content[:-1])
    with pytest.raises(bp.DataError, match="cut short"):
        collect_images(path)


@pytest.mark.parametrize(
    ("pattern", "part"),
    [
        ("{}_*", "yes"),
        ("*_{}_*", "anna"),
        ("*_*_{}.wav", "3"),
        ("{}/*", "b"),
        ("{}/*/*", "a"),
        ("x{}", None),
    ],
)
def test_patterns(pattern, part):
    assert Collection("", ["a/b/yes_anna_3.wav"], [None]).parts(pattern) == [part]


def test_a_sound_is_the_same_however_it_was_saved(make, tmp_path):
    clip = make["sound"](np.random.default_rng(1), True)
    fine = resample_poly(clip, 441, 80)
    soundfile.write(tmp_path / "0.wav", clip, 8000)
    soundfile.write(tmp_path / "1.flac", clip / 20, 8000, "PCM_24")
    soundfile.write(tmp_path / "2.wav", np.pad(clip, 20_000), 8000)
    soundfile.write(tmp_path / "3.wav", np.stack([clip, -clip], 1), 8000)
    soundfile.write(tmp_path / "4.wav", np.stack([fine] * 3, 1), 44100, "FLOAT")
    encoder = SoundEncoder(rate=8000, window=256)
    spectra = encoder.front()(*encoder.inputs(encoder.read(tmp_path)))
    differences = abs(spectra[1:] - spectra[0]).mean((1, 2))
    assert (differences < [0.01, 0.01, 0.01, 0.05]).all()


def test_silence_and_a_single_sample_give_answers(sound_model):
    clips = [(np.zeros(500), 8000), (np.ones(1), 8000), (np.ones(1), 96_000)]
    assert sound_model.predict_proba(clips).sum(1) == pytest.approx(1)


@pytest.mark.parametrize("content", [b"", b"RIFF and nothing else"])
def test_a_broken_sound_is_named(content, tmp_path):
    (tmp_path / "broken.wav").write_bytes(content)
    with pytest.raises(bp.DataError, match=r"broken\.wav"):
        read_clip(collect_sounds(tmp_path), 0)


def test_a_missing_extra_gives_its_command(monkeypatch, images, sounds):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(bp.DataError, match=r'pip install "\.\[images\]"'):
        bp.fit_images(images)
    with pytest.raises(bp.DataError, match=r'pip install "\.\[sound\]"'):
        bp.fit_sounds(sounds, target="{}_*")


@pytest.fixture
def flat(tmp_path):
    for name in ("007.png", "2.png", "a/3.png", "b/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(GREY).save(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    "text", ["file,class\n007.png,1\na/3.png,0\ngone.png,1\n", "007; 1;\r\na\\3; 0;\r\n"]
)
def test_a_table_gives_the_classes(flat, text):
    (flat / "labels.csv").write_text(text)
    assert collect_images(flat).classes(None) == [None, "1", "0", None]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3.png,cat\n2.png,dog", "could be a/3.png or b/3.png"),
        ("2,cat\n2.png,dog", "two classes for '2.png'"),
        ("cat,2.png\ndog,007.png", "names none of the files"),
        ("2.png,cat,1\n007.png,dog,2", "needs two columns"),
    ],
)
def test_a_table_of_classes_must_be_clear(flat, text, words):
    (flat / "labels.csv").write_text(text)
    with pytest.raises(bp.DataError, match=words):
        collect_images(flat).classes(None)


def test_a_pattern_of_files(flat):
    assert kind_of(flat / "*/*") == "image"
    assert collect_images(flat / "*/*.png").classes(None) == ["a", "b"]
    assert collect_images(flat / "*.png").names == ["2.png", "007.png"]


def test_a_folder_that_is_too_high_or_packed_is_explained(images, tmp_path):
    shutil.copytree(images, tmp_path / "outer/inner")
    with pytest.raises(bp.DataError, match=r"Train on .*outer.inner\.$"):
        bp.fit_images(tmp_path / "outer")
    with pytest.raises(bp.DataError, match="Unpack it"):
        kind_of(shutil.make_archive(tmp_path / "packed", "zip", images))


def test_chunks_give_the_answers_of_the_whole(image_model, images, tmp_path, monkeypatch):
    folder = shutil.copytree(images, tmp_path / "copy")
    for number in range(20):
        shutil.copy(folder / "level/p0_0.png", folder / f"{number}.png")
    whole, accuracy = image_model.predict_proba(folder), image_model.evaluate(folder)["accuracy"]
    monkeypatch.setattr("backpass.tasks.media.encoder._NUMBERS_A_CHUNK", 20 * 144)
    assert len(list(image_model.chunks(folder))) == 3
    assert image_model.predict_proba(folder) == pytest.approx(whole, abs=1e-5)
    score = image_model.evaluate(folder)
    assert (score["accuracy"], score["rows_without_answer"]) == (accuracy, 20)
