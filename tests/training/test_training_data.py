import threading
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dmpcs.io.images import read_image
from dmpcs.training.crops import CropSampler
from dmpcs.training.datasets import DatasetSplit, read_dataset

CPU = torch.device("cpu")


def test_crops_stay_within_images_of_any_size():
    images = [np.full((1, 1), 9, np.uint8), np.full((70, 300), 200, np.uint8)]
    crops = CropSampler(images, CPU).sample_batch(16, 64)
    assert crops.shape == (1, 16, 64, 64)
    assert not crops.any()  # A crop with pixels of the other image would not be constant.


def test_chroma_crop_is_aligned_with_its_luma(gray_image):
    torch.manual_seed(0)
    tinted = (255 * gray_image[..., None] * [1.0, 0.2, 0.4]).astype(np.uint8)
    chroma, luma = CropSampler([tinted], CPU).sample_batch(16, 64).flatten(2)
    assert torch.cosine_similarity(chroma, luma).abs().min() > 0.98


def test_validation_images_are_held_out_and_unreadable_files_are_reported(working_directory):
    np.save("other.npy", np.eye(5) / 16)
    Path("corrupt.png").write_text("no")
    messages = []
    dataset = read_dataset(working_directory, None, False, messages.append)
    assert [image.shape for image in dataset.validation] == [(64, 64)]
    np.testing.assert_array_equal(dataset.training, [255 * np.eye(5)])
    assert "corrupt.png" in messages[0]


def test_images_are_decoded_concurrently_and_returned_in_order(tmp_path, monkeypatch):
    for level in range(8):
        Image.new("L", (4, 4), level).save(tmp_path / f"{level}.png")
    barrier = threading.Barrier(4, timeout=30)

    def read_when_all_threads_wait(path):
        barrier.wait()
        return read_image(path)

    monkeypatch.setattr("dmpcs.training.datasets.read_image", read_when_all_threads_wait)
    monkeypatch.setattr(torch, "get_num_threads", lambda: barrier.parties)
    filters = list(warnings.filters)
    dataset = read_dataset(tmp_path, tmp_path, False, print)
    assert [image[0, 0] for image in dataset.training] == list(range(8))
    assert warnings.filters == filters


def test_synthetic_images_do_not_depend_on_thread_count(monkeypatch):
    dataset, results = DatasetSplit([np.zeros((1, 1, 3), np.uint8)] * 16, []), []
    for thread_count in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        results.append(np.stack(dataset.generate_synthetic_images(0)))
    assert results[0].shape == (2, 256, 256, 3)
    assert (results[0][0] != results[0][1]).any()
    np.testing.assert_array_equal(*results)
