from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import AsJson, Device, print_json
from cvgl.utils.errors import UsageError


def locate(
    photos: list[Path],
    map: Annotated[list[str], Option(help="A georeferenced image, or a folder or .zip of them; repeatable.")],
    sequence: Annotated[bool | None, Option(help="Track from photo to photo; the default for a video.")] = None,
    every: Annotated[float, Option(metavar="S", help="Seconds between a video's answers.")] = 1,
    checkpoint: Annotated[Path | None, Option(help="A retrieval run's model.safetensors.")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="Search only about this point.")] = None,
    radius: Annotated[float | None, Option(metavar="M", help="How far from --near, in metres.")] = None,
    use_gps: Annotated[float | None, Option(metavar="M", help="Search only this far from each photo's GPS.")] = None,
    tile_size: Annotated[list[float] | None, Option(metavar="M", help="A tile's side in metres; repeatable.")] = None,
    output: Annotated[list[Path] | None, Option(help=".csv, .geojson, .gpx, .kml or .png; repeatable.")] = None,
    precision: Annotated[str, Option(help="auto, fp32, bf16, fp16, or on a CPU, int8.")] = "auto",
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Find where drone photos or videos were taken on your own map."""
    from cvgl.mapping import locator
    from cvgl.mapping.photo import photo_files
    from cvgl.reporting import locations as outputs
    from cvgl.utils.hardware import using_device

    writers = [outputs.writer(path, inputs=[*map, *photo_files(photos)]) for path in output or []]
    try:
        lat_lon = tuple(float(part) for part in near.split(",")) if near else None
    except ValueError:
        raise UsageError(f"--near takes LAT,LON in degrees, such as 46.84,-91.99; got '{near}'.") from None
    with using_device(device):
        locations = locator.locate(
            photos,
            map,
            checkpoint=checkpoint,
            near=lat_lon,
            radius_m=radius,
            tile_sizes_m=tile_size,
            sequence=sequence,
            every_s=every,
            use_gps_m=use_gps,
            precision=precision,
        )
    for write in writers:
        write(locations, map)
    print_json([asdict(location) for location in locations]) if as_json else outputs.print_locations(locations)
