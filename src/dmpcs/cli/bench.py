"""`dmpcs bench`."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dmpcs.cli import options
from dmpcs.cli.console import open_progress_bar, print_status
from dmpcs.errors import DmpcsError, escape_control_characters
from dmpcs.io.atomic_write import check_outputs, write_outputs
from dmpcs.reports.json import encode_json

_DEFAULT_RATES = "0.01,0.04,0.1,0.25,0.5"

DatasetOption = Annotated[str, Option(help="set11, set5, set14, bsd68, urban100 or a directory.")]
RatesOption = Annotated[
    list[str] | None,
    Option(
        "--rates",
        "--rate",
        metavar="RATES",
        help=f"Such as 0.1,25%. [default: {_DEFAULT_RATES}, or all rows of --matrix]",
    ),
]
MethodsOption = Annotated[
    str, Option(help="auto, dmp, dun, amp, tv, linear, inverse, dgi; comma-separated.")
]
PresetsOption = Annotated[str, Option(help="fast, balanced, best; comma-separated.")]
CompareOption = Annotated[
    list[str] | None,
    Option(metavar="NAME=DIR", help="Also score another method's DIR/<rate>/<image stem>.*"),
]
ProtocolOption = Annotated[
    Literal["full", "studio"], Option(help="Score on 0..255, or on DMP-DUN's 16..235.")
]
SsimOption = Annotated[
    Literal["uniform", "gaussian"], Option(help="scikit-image's 7x7 window, or MATLAB's 11x11.")
]
ColorOption = Annotated[bool, Option("--color", "--colour", help="Sense and score RGB, not luma.")]
FormatOption = Annotated[
    Literal["png", "tif", "npy"] | None,
    Option("--format", help="For --save-images. [default: png, or npy for float images]"),
]


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))


def _parse_comparisons(arguments: Sequence[str]) -> dict[str, Path]:
    directories: dict[str, Path] = {}
    for argument in arguments:
        name, _, directory = argument.partition("=")
        name = escape_control_characters(name.strip())
        if not name or not directory:
            raise DmpcsError(f"--compare is {argument!r}, expected NAME=DIR")
        if name in directories:
            raise DmpcsError(f"--compare names {name!r} twice, expected distinct names")
        directories[name] = Path(directory).expanduser()  # Shells do not expand ~ after "=".
    return directories


def bench(
    dataset: DatasetOption,
    rates: RatesOption = None,
    method: MethodsOption = "auto",
    preset: PresetsOption = "balanced",
    compare: CompareOption = None,
    protocol: ProtocolOption = "full",
    ssim: SsimOption = "uniform",
    color: ColorOption = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write every metric.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the means.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write a Markdown table.")] = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write a LaTeX tabular.")] = None,
    report: options.ReportOption = None,
    save_images: Annotated[
        Path | None, Option(metavar="DIR", help="Write each reconstruction.")
    ] = None,
    image_format: FormatOption = None,
    save_measurements: Annotated[
        Path | None, Option(metavar="DIR", help="Write each measurement file.")
    ] = None,
    operator: options.OperatorOption = None,
    matrix: options.MatrixOption = None,
    block: options.BlockOption = None,
    order: options.OrderOption = None,
    mask: options.MaskOption = None,
    layout: options.LayoutOption = "row",
    seed: options.SeedOption = 0,
    noise: options.NoiseOption = 0.0,
    weights: options.WeightsOption = None,
    prior: options.PriorOption = None,
    device: options.DeviceOption = "auto",
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Score methods on a dataset at several sampling rates.

    Example: dmpcs bench --dataset set11 --method auto,tv --preset fast,balanced
    """
    from rich.console import Console

    from dmpcs.benchmark.comparison import find_external_outputs
    from dmpcs.benchmark.config import BenchmarkConfig, build_solver_configs
    from dmpcs.benchmark.dataset import index_images
    from dmpcs.benchmark.export import Exporter
    from dmpcs.benchmark.protocol import ScoringProtocol
    from dmpcs.benchmark.runner import run_benchmark
    from dmpcs.benchmark.scores import aggregate_metrics
    from dmpcs.io.datasets import find_dataset
    from dmpcs.operator_factory import OperatorConfig
    from dmpcs.reports import gallery, tables
    from dmpcs.reports.benchmark_report import render_benchmark_report
    from dmpcs.reports.summary import summarize_benchmark
    from dmpcs.runtime import distributed

    if image_format and not save_images:
        raise DmpcsError(f"--format {image_format} requires --save-images")
    comparisons, weights_paths = _parse_comparisons(compare or ()), tuple(weights or ())
    operator_config = OperatorConfig(
        operator=operator,
        matrix=matrix,
        block=block,
        order=order,
        layout=layout,
        seed=seed,
        mask=mask,
    )
    rate_list = options.parse_rate_list(",".join(rates or [_DEFAULT_RATES]), "--rates")
    uses_all_rows = operator_config.files and not rates
    config = BenchmarkConfig(
        operator=operator_config,
        sampling_rates=[None] if uses_all_rows else list(dict.fromkeys(rate_list)),
        noise_std=noise,
        solvers=build_solver_configs(
            _split_names(method), _split_names(preset), weights_paths, prior
        ),
        protocol=ScoringProtocol(protocol, color, ssim),
        device=device,
    )
    exporter = Exporter(
        config=config,
        measurement_directory=save_measurements,
        image_directory=save_images,
        image_format=image_format,
        force=force,
    )
    with distributed.open_process_group(), open_progress_bar("Scoring") as update_progress:
        images = index_images(find_dataset(dataset), config.protocol)
        external_outputs = [
            output
            for name, directory in comparisons.items()
            for output in find_external_outputs(name, directory, images, config)
        ]
        inputs = [image.path for image in images] + [output.path for output in external_outputs]
        check_outputs(
            [*filter(None, [json, csv, markdown, latex, report]), *exporter.plan_outputs(images)],
            force,
            [*inputs, *weights_paths, *operator_config.files],
        )
        rate_count, method_count = (
            len(config.sampling_rates),
            len(config.solvers) + len(comparisons),
        )
        total_count = len(distributed.shard_items(images)) * rate_count * method_count
        gallery_names = gallery.select_gallery_images(
            [image.name for image in images], rate_count, method_count
        )
        metrics, panels = [], list[gallery.Panel]()
        for scored in run_benchmark(images, external_outputs, config, exporter):
            metrics.append(scored.metrics)
            if report and scored.metrics.name in gallery_names:
                panels += gallery.build_panels(scored)
            update_progress(len(metrics), total_count)
        rows = aggregate_metrics(chain(*distributed.gather_objects(metrics)))
        panels = list(chain(*distributed.gather_objects(panels)))
    if distributed.get_rank():
        return

    name = escape_control_characters(Path(dataset).absolute().name)
    summary = summarize_benchmark(name, images, config, rows)
    Console(quiet=quiet).print(tables.build_terminal_table(summary))
    if summary.warning:
        print_status(summary.warning)
    header = {
        "dataset": name,
        "operator": operator_config.kind,
        "preset": preset,
        "protocol": protocol,
        "ssim_window": ssim,
        "colour": color,
        "seed": seed,
        "noise": noise,
    }
    encoders: dict[Path | None, Callable[[], bytes]] = {
        json: lambda: encode_json(header | {"rows": rows, "published": summary.published}),
        csv: lambda: tables.format_csv(rows),
        markdown: lambda: tables.format_markdown(summary),
        latex: lambda: tables.format_latex(summary),
        report: lambda: render_benchmark_report(summary, panels),
    }
    write_outputs({path: encode() for path, encode in encoders.items() if path}, force)
