"""Small datasets in their publishers' layouts, and recipes that train on them in a moment."""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from scipy.spatial.transform import Rotation

from cvgl import registry
from cvgl.datasets import lusnar
from cvgl.datasets.demo import moon as demo_moon
from cvgl.datasets.demo.render import develop
from cvgl.geometry import centred_intrinsics

GOLDENS = Path(__file__).parent / "goldens"
REPOSITORY = Path(__file__).parents[1]
RETRIEVAL_METHODS = ["mfaf", "mccg", "fsra", "lpn", "sample4geo", "dac", "uniabg", "camp", "game4loc"]


def tiny(method, **changes):
    """Options that shrink a method's `paper` preset."""
    options = {"backbone": "test_resnet", "backbone_args": {}, "pretrained": False, "image_size": 64}
    options |= {"batch_size": 4, "max_steps": 3, "rings": 2}
    options |= {"k1": 6, "k2": 3, "eps": 0.55, "min_samples": 2, "center_views": True, "min_confidence": -1}
    options |= {"rounds": 2, "stage1_lr": [1e-4, 1e-4], "adversarial_from": 1, "k": 4}
    options |= {"min_size": 32, "grid_size": 32, "nodes_per_scale": 8, "negatives": 16, "keep_best": False}
    options |= {"validations": 0}
    known = registry.method_class(method).recipe_class().model_fields
    return {key: value for key, value in options.items() if key in known} | changes


def on_cpu():
    """The environment of a run on several CPU processes."""
    loopback = "lo" if sys.platform == "linux" else "lo0"
    return os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def forbid(monkeypatch, *targets):
    for target in targets:
        monkeypatch.setattr(target, lambda *_, target=target, **__: pytest.fail(f"{target} was called"))


def assignments(options):
    return [part for key, value in options.items() for part in ("--set", f"{key}={json.dumps(value, default=str)}")]


def write_image(path, place, view=None):
    """A place is a pattern of colours; its drone views add noise and a colour cast."""
    pixels = cv2.resize(np.random.default_rng(place).uniform(20, 235, (3, 3, 3)), (32, 32))
    if view is not None:
        pixels = pixels * (0.8, 0.9, 1.05) + np.random.default_rng([place, view]).normal(0, 10, pixels.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


def custom(root, train=12, views=3):
    """Also 5 validation places, and 7 test places with 2 distractors."""
    rows = []
    for place, split in enumerate(["train"] * train + ["val"] * 5 + ["test"] * 9):
        for view in [None, *range(views if place < train + 12 else 0)]:
            path = f"tiles/{place}.png" if view is None else f"drone/{place}/{view}.png"
            write_image(root / path, place, view)
            kind = "satellite" if view is None else "drone"
            rows.append((path, kind, split, f"{place:03}", 45 + place / 1000, 7.5))
    table = pd.DataFrame(rows, columns=["path", "view", "split", "place", "lat", "lon"])
    table.to_csv(root / "manifest.csv", index=False)
    return root


def university1652(root):
    places = {"train/": range(839, 845), "test/query_": [0, 1, 3], "test/gallery_": [0, 1, 2, 3]}
    for prefix, ids in places.items():
        for place in ids:
            write_image(root / f"{prefix}satellite/{place:04}/{place:04}.jpg", place)
            for n in range(1, 5 if place == 0 else 4):
                write_image(root / f"{prefix}drone/{place:04}/image-{n:02}.jpeg", place, n)
            if place != 1:
                write_image(root / f"{prefix}street/{place:04}/1.jpg", place, 99)
    for place in range(839, 843):
        write_image(root / f"train/google/{place:04}/web.jpg", place, 98)
    (root / "test/gallery_street/0001").mkdir()
    for junk in (".DS_Store", "0000/.DS_Store", "0000/._image-01.jpeg", "0000/Thumbs.db"):
        (root / "test/query_drone" / junk).write_bytes(b"junk")
    return root


SUES_TRAIN, SUES_TEST = [1, 2, 3, 200], [8, 12, 195]


def sues200(root, raw=True):
    for place in SUES_TRAIN + SUES_TEST:
        name, role = f"{place:04}", "Training/{}/" if place in SUES_TRAIN else "Testing/{}/query_"
        for height in (150, 200, 250, 300):
            homes = [role.format(height), f"Testing/{height}/gallery_"]
            drones = [f"drone_view_512/{name}/{height}"] if raw else [f"{home}drone/{name}" for home in homes]
            for folder in drones:
                for n in range(2):
                    write_image(root / folder / f"{n}.jpg", place, height + n)
            for folder in [f"satellite-view/{name}"] if raw else [f"{home}satellite/{name}" for home in homes]:
                write_image(root / folder / "0.png", place)
    return root


def denseuav(root, train=8, test=3):
    lines = []
    for place in range(train + test):
        name = f"{place:06}"
        for height in (80, 90, 100):
            write_image(
                root / ("train/drone" if place < train else "test/query_drone") / name / f"H{height}.JPG",
                place,
                height,
            )
            for n, age in enumerate(("", "_old")):
                for folder in ["test/gallery_satellite"] + ["train/satellite"] * (place < train):
                    write_image(root / folder / name / f"H{height}{age}.tif", place, 1000 + height + n)
        lines.append(f"test/satellite/{name}/H80.tif E{120.33 + place * 2e-4:.5f} N30.32413 94.606\n")
    (root / "Dense_GPS_ALL.txt").write_text("".join(lines))
    return root


def write_map(path, bands, transform, crs, **profile):
    height, width = bands.shape[1:]
    with rasterio.open(path, "w", "GTiff", width, height, len(bands), crs, transform, bands.dtype, **profile) as file:
        file.write(bands)
    return path


def quaternion(rotation):
    return dict(zip(("qx", "qy", "qz", "qw"), Rotation.from_matrix(rotation).as_quat(), strict=True))


def traverse(root, stops=6, baseline_m=None, seed=0):
    """The `yutu2` layout, with positions in degrees, and depth from files or from stereo pairs."""
    rng = np.random.default_rng(seed)
    moon, rows = demo_moon.Moonscape.make(rng, polar=False), []
    root.mkdir(parents=True, exist_ok=True)
    demo_moon.write_orthophoto(root / "map.tif", moon.orthophoto(rng), 0)
    for stop in range(1, stops + 1):
        for view, (position_m, rotation) in enumerate(moon.stop(rng)):
            name = f"{stop}-{view}"
            image, depth_m = moon.photograph(position_m, rotation, rng)
            Image.fromarray(image).save(root / f"{name}.png")
            if baseline_m:
                right, _ = moon.photograph(position_m + baseline_m * rotation[:, 0], rotation, rng)
                Image.fromarray(right).save(root / f"{name}-right.png")
                depth = {"right": f"{name}-right.png", "baseline_m": baseline_m}
            else:
                np.save(root / f"{name}.npy", depth_m.astype(np.float32))
                depth = {"depth": f"{name}.npy"}
            (fx, _, cx), (_, fy, cy), _ = demo_moon.INTRINSICS_PX
            lat, lon = np.degrees(position_m[:2] / 1_737_400)
            camera = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "lat": lat, "lon": lon}
            rows.append({"stop": stop, "image": f"{name}.png"} | depth | camera | quaternion(rotation))
    pd.DataFrame(rows).to_csv(root / "frames.csv", index=False, float_format="%.10f")
    return root


def lusnar_tree(
    root, stops=None, downloaded=False, notes=None, top_first=True, pose_file=lusnar.LuSNAR.pose_file, relief_m=0
):
    """`stops` maps a scene's number to its count of four-view stops. Maps are 42 m wide, from 25 m up."""
    for scene, count in (stops or {1: 1, 7: 1, 8: 2}).items():
        rng, name = np.random.default_rng(100 + scene), f"Moon_{scene}"
        moon, home = (
            demo_moon.Moonscape.make(rng, polar=False, relief_m=relief_m),
            root / name / (name if downloaded else ""),
        )
        images, depths = (home / folder for folder in lusnar.LAYOUTS[downloaded])
        tables = (notes or root) / name
        for folder in (images, depths, home / "sat_images", tables):
            folder.mkdir(parents=True, exist_ok=True)
        orbit_m, nadir = np.array([0.0, 0.0, -25.0]), Rotation.from_euler("z", 90, degrees=True).as_matrix()
        points_m, _ = moon.terrain.trace(orbit_m, nadir, centred_intrinsics(504, 504, 80), np.arange(0.01, 34, 0.06))
        seen = moon.terrain.sample(moon.from_orbit, points_m[..., 0], points_m[..., 1])
        Image.fromarray(develop(cv2.resize(seen, (252, 252), interpolation=cv2.INTER_AREA), rng)).save(
            home / "sat_images/1.png"
        )
        poses, pairs = [], []
        for n, (position_m, rotation) in enumerate(view for _ in range(count) for view in moon.stop(rng)):
            stamp = str(1693502010783979521 + n)
            image, depth_m = moon.photograph(position_m, rotation, rng)
            Image.fromarray(image).convert("RGBA").save(images / f"{stamp}.png")
            stored = np.minimum(depth_m, 65504).astype("<f4")[:: 1 if top_first else -1]
            (depths / f"{stamp}.pfm").write_bytes(b"Pf\n%d %d\n-1.0\n" % image.shape[::-1] + stored.tobytes())
            body = rotation @ lusnar.CAMERA_TO_BODY.T
            body_m = dict(zip("xyz", position_m - body @ lusnar.CAMERA_IN_BODY_M, strict=True))
            poses.append({"timestamp": stamp} | body_m | quaternion(body))
            pairs.append((stamp, 1, *rng.uniform(-1, 1, 2)))
        pd.DataFrame(poses).to_csv(tables / pose_file, index=False)
        camera = {"timestamp": 1} | dict(zip("xyz", orbit_m, strict=True)) | quaternion(nadir)
        pd.DataFrame([camera]).to_csv(tables / "sat_poses.txt", index=False)
        columns = ["rover_timestamp", "sat_timestamp", "x_offset_ratio", "y_offset_ratio"]
        pd.DataFrame(pairs, columns=columns).to_csv(tables / "pairs.txt", index=False)
    return root
