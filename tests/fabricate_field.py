"""Small copies of the panorama, overlapping-tile and flight datasets, with their publishers' quirks."""

import json

import numpy as np
from fabricate import write_image, write_map
from PIL import Image
from rasterio import Affine
from scipy.io import savemat

from cvgl.datasets.demo.town import build_town
from cvgl.datasets.vigor import CITIES


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\r\n" for line in lines), newline="")


def cvusa(root):
    for split, ids in {"train": [7, 2, 9, 4, 5, 12], "val": [3, 11, 8]}.items():
        lines = [f"bingmap/19/{n:07}.jpg,streetview/panos/{n:07}.jpg,streetview/annotations/{n:07}.png" for n in ids]
        write_lines(root / f"splits/{split}-19zl.csv", lines)
        for n, line in zip(ids, lines, strict=True):
            write_image(root / line.split(",")[0], n)
            write_image(root / line.split(",")[1], n, 0)
    write_lines(root / "split_locations/all.csv", [f"{30 + n},-100,{30 + n},-100,0" for n in range(1, 13)])
    return root


def cvact(root):
    """Pairs 0 to 5 train, though one lacks its tile; 6 to 8 validate; 9 to 12 test, of which two lie 5 m apart."""
    ids = [f"_a_{n:02}-b_" for n in range(13)]
    for n, name in enumerate(ids):
        folder = root / ("ANU_data_small" if n < 9 else "ANU_data_test")
        write_image(folder / f"streetview/{name}_grdView.jpg", n, 0)
        if n != 1:
            write_image(folder / f"satview_polish/{name}_satView_polish.jpg", n)
    utm = np.column_stack([690_000 + 100.0 * np.arange(13), np.full(13, 6_090_000.0)])
    utm[10] = utm[9] + (3, 4)
    rows = np.arange(1, 14, dtype=np.uint32)[:, None]
    structs = {"trainSet": {"trainInd": rows[:6]}, "valSet": {"valInd": rows[6:9]}, "valSetAll": {"valInd": rows[9:]}}
    savemat(root / "ANU_data_small/ACT_data.mat", {"panoIds": np.array(ids), "utm": utm, **structs})
    return root


def vigor(root, rearranged=False):
    """In each city five tiles, and four panoramas on the first three. Under same-area, the first two train."""
    splits, end = ("splits__corrected", "__corrected") if rearranged else ("splits", "")
    for number, city in enumerate(CITIES):
        tiles, lines = [f"satellite_{40 + number}.000{n}_-74.5.png" for n in range(5)], []
        for n, tile in enumerate(tiles):
            write_image(root / (f"satellite/{city}" if rearranged else f"{city}/satellite") / tile, 10 * number + n)
        for n, first in enumerate((0, 1, 1, 2)):
            name = f"p_{n}-x,{40 + number}.000{first}1,-74.5,.jpg"
            write_image(root / (f"ground/{city}" if rearranged else f"{city}/panorama") / name, 10 * number + first, n)
            lines.append(" ".join([name, *(f"{tiles[(first + k) % 5]} -12 30.5" for k in range(4))]))
        write_lines(root / splits / city / "satellite_list.txt", tiles)
        parts = {
            "same_area_balanced_train": lines[:2],
            "same_area_balanced_test": lines[2:],
            "pano_label_balanced": lines,
        }
        for name, some in parts.items():
            write_lines(root / splits / city / f"{name}{end}.txt", some)
    return root


def gta_uav(root):
    """Photo n lies on tile n, and a little on the next. Every fifth has no positive."""
    tiles, entries = [f"4_0_{n}_13.png" for n in range(21)], []
    for n, tile in enumerate(tiles):
        write_image(root / "satellite" / tile, n)
    for n in range(20):
        write_image(root / f"drone/images/500_0001_{n:010}.png", n, 0)
        overlaps = {tiles[n]: 0.6 if n % 5 else 0.3, tiles[n + 1]: 0.2}
        entry = {
            "drone_img_dir": "drone/images",
            "drone_img_name": f"500_0001_{n:010}.png",
            "sate_img_dir": "satellite",
        }
        entry["drone_loc_x_y"] = [691.2 * (n + 0.5) + 30, 9331.2 + 40]
        for kind, least in (("pos", 0.39), ("pos_semipos", 0.14)):
            entry[f"pair_{kind}_sate_img_list"] = [tile for tile in overlaps if overlaps[tile] > least]
            entry[f"pair_{kind}_sate_weight_list"] = [overlap for overlap in overlaps.values() if overlap > least]
        entries.append(entry)
    same = {"same-area-drone2sate-train": entries[::2], "same-area-drone2sate-test": entries[1::2]}
    for name, some in (
        same | {"cross-area-drone2sate-train": entries[:14], "cross-area-drone2sate-test": entries[14:]}
    ).items():
        (root / f"{name}.json").write_text(json.dumps(some))
    return root


def uav_visloc(root):
    """Flight 07 has no angles and lacks a photo; flight 09's map is four files."""
    rgb, step_deg = (255 * build_town(np.random.default_rng(3))[1]).clip(1, 255).astype(np.uint8), 5e-6
    for flight, parts in (
        ("07", {"": (0, 0, 400)}),
        ("09", {f"_0{i + 1}-0{j + 1}": (200 * i, 200 * j, 200) for i in (0, 1) for j in (0, 1)}),
    ):
        (root / flight / "drone").mkdir(parents=True)
        for name, (top, left, side) in parts.items():
            placing = Affine(step_deg, 0, 110 + left * step_deg, 0, -step_deg, 1 - top * step_deg)
            bands = rgb[top : top + side, left : left + side].transpose(2, 0, 1)
            write_map(root / flight / f"satellite{flight}{name}.tif", bands, placing, "EPSG:4326")
        angles = ("", "") if flight == "07" else (",Omega,Kappa,Phi1,Phi2", ",0,0,12,13")
        lines = [f"num,filename,date,lat,lon,height{angles[0]}"]
        for n, (row, column) in enumerate([(100, 120), (200, 200), (300, 280)], 1):
            name = f"{flight}_{n:04}.JPG"
            lines.append(
                f"{n},{name},2018-10-23T08:15:23,{1 - row * step_deg},{110 + column * step_deg},466{angles[1]}"
            )
            if (flight, n) != ("07", 2):
                Image.fromarray(rgb[row - 64 : row + 64, column - 64 : column + 64]).save(
                    root / flight / "drone" / name
                )
        write_lines(root / flight / f"{flight}.csv", [lines[0], *lines[:0:-1]])
    write_lines(
        root / "satellite_ coordinates_range.csv", ["mapname,LT_lat_map,LT_lon_map,RB_lat_map,RB_lon_map,region"]
    )
    return root


LAYOUTS = {"cvusa": cvusa, "cvact": cvact, "vigor": vigor, "gta-uav": gta_uav, "uav-visloc": uav_visloc}
