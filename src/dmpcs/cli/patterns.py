"""`dmpcs patterns`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from dmpcs.cli import options
from dmpcs.cli.console import open_progress_bar, print_status
from dmpcs.errors import DmpcsError
from dmpcs.io.atomic_write import check_new_directory, check_outputs, write_directory, write_outputs

_DEFAULT_PHASES = "4"


def _parse_canvas(text: str) -> tuple[int, int]:
    """Parse `WxH`, the order in which vendors state it, as (height, width)."""
    try:
        return options.parse_shape(text)[::-1]
    except DmpcsError:
        raise DmpcsError(
            f"--canvas is {text!r}, expected width x height such as 1920x1080"
        ) from None


def _binarize_or_explain(spec: Any) -> Any:
    from dmpcs.acquisition.binary_spectral import binarize_spectral_patterns

    if (binary_spec := binarize_spectral_patterns(spec)) is None:
        print_status(
            "Binary spectral patterns of this size exceed the limit for a matrix, so these are"
            " gray and transmit less light. Under detector noise, use --operator hadamard."
        )
    return binary_spec or spec


def patterns(
    shape: Annotated[str, options.SHAPE_OPTION],
    output: Annotated[
        Path, Option("--output", "-o", help="An .npy file, or a new directory for image files.")
    ] = Path("patterns"),
    rate: options.RateOption = None,
    operator: options.OperatorOption = None,
    matrix: options.MatrixOption = None,
    block: options.BlockOption = None,
    order: options.OrderOption = None,
    mask: options.MaskOption = None,
    layout: options.LayoutOption = "row",
    seed: options.SeedOption = 0,
    phases: options.PhasesOption = None,
    gray: Annotated[
        bool, Option("--gray", help="The exact rows of spectral, which transmit less light.")
    ] = False,
    file_format: Annotated[
        Literal["png", "bmp"] | None, Option("--format", help="The image format. [default: png]")
    ] = None,
    bits: Annotated[
        Literal["8", "1"] | None,
        Option(help="The bit depth; 1 dithers gray. [default: 8, or 1 for binary bmp]"),
    ] = None,
    canvas: Annotated[
        str | None, Option(metavar="WxH", help="Center the patterns at the device's resolution.")
    ] = None,
    zoom: Annotated[
        int | None,
        Option(min=1, help="Mirrors per pixel. [default: fill --canvas, or 1, or 8 to dither]"),
    ] = None,
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Export an operator's patterns in display order, with a description for `dmpcs import`.

    Example: dmpcs patterns --shape 64x64 --rate 0.25 --canvas 1920x1080 --format bmp
    """
    from dmpcs.acquisition import pattern_export
    from dmpcs.acquisition.pattern_files import build_pattern_encoder
    from dmpcs.acquisition.phase_shifting import parse_phases
    from dmpcs.io.npz import encode_archive
    from dmpcs.operator_factory import OperatorConfig

    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    kind, as_images = operator_config.kind, output.suffix.lower() != ".npy"
    if phases and kind != "fourier":
        raise DmpcsError(f"--phases requires --operator fourier, not {kind}")
    if gray and kind != "spectral":
        raise DmpcsError(f"--gray requires --operator spectral, not {kind}")
    canvas_shape = _parse_canvas(canvas) if canvas else None
    metadata_path = (
        output / "description.npz" if as_images else output.with_suffix(".description.npz")
    )
    if as_images:
        check_new_directory(output)
        phases = phases or (_DEFAULT_PHASES if kind == "fourier" else None)
    elif bits == "1" or zoom or canvas or file_format:
        raise DmpcsError(
            f"--bits, --zoom, --canvas and --format require image files, but -o is {output},"
            " not a directory"
        )
    else:
        check_outputs([output, metadata_path], force, operator_config.files)

    spec = operator_config.build_spec_for_rate(options.parse_shape(shape), rate)
    if as_images and kind == "spectral" and not gray:
        spec = _binarize_or_explain(spec)
    degrees = parse_phases(phases) if phases else None
    metadata = pattern_export.build_pattern_metadata(spec, as_images, degrees)
    count, layout_text = metadata.pattern_count, ""
    if as_images:
        encoder = build_pattern_encoder(
            spec.pattern_shape,
            pattern_export.has_gray_levels(metadata),
            file_format=file_format or "png",
            bits=int(bits) if bits else None,
            zoom=zoom,
            canvas=canvas_shape,
        )
        layout_text = f", {encoder.zoom}x{encoder.zoom} mirrors per pixel" * (encoder.zoom > 1)
        frames = pattern_export.iterate_frames(metadata)
        with (
            open_progress_bar("Exporting") as update_progress,
            write_directory(output) as directory,
        ):
            (directory / metadata_path.name).write_bytes(encode_archive(metadata))
            for file_count, (stem, levels) in enumerate(frames, 1):
                (directory / f"{stem}.{encoder.file_format}").write_bytes(encoder.encode(levels))
                update_progress(file_count, count * (1 + metadata.pairs))
    else:
        array = pattern_export.encode_pattern_array(metadata)
        write_outputs({output: array, metadata_path: encode_archive(metadata)}, force)
    pairing = " in positive and negative pairs" if metadata.pairs else ""
    print_status(f"Wrote {count:,} patterns{pairing} to {output}{layout_text}")
    print_status(f"Afterwards: dmpcs import READINGS --patterns {metadata_path}")
