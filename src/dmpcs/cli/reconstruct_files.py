"""The per-file steps of `dmpcs reconstruct`: read, reconstruct and write."""

import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dmpcs.batching import run_requests
from dmpcs.cli.batch import FileTask
from dmpcs.cli.console import print_status
from dmpcs.cli.references import ReferenceIndex
from dmpcs.config import ReconstructionConfig
from dmpcs.errors import DmpcsError
from dmpcs.image import BitDepth
from dmpcs.io import image_encoding, images
from dmpcs.io.atomic_write import check_outputs, write_outputs
from dmpcs.io.stack_encoding import encode_stack, list_output_paths
from dmpcs.io.stacks import read_image_or_stack
from dmpcs.measurement import Measurement, load
from dmpcs.reports.json import encode_json
from dmpcs.results import Result
from dmpcs.scoring import ProgressCallback, ReconstructionRequest
from dmpcs.sensing import SensingConfig


def _format_result(result: Result) -> str:
    parts = [f"{result.seconds:.2f} s"]
    if result.estimated_psnr is not None:
        parts.append(f"estimated PSNR {result.estimated_psnr:.1f} dB")
    if result.psnr is not None:
        parts.append(f"PSNR {result.psnr:.2f} dB, SSIM {result.ssim:.4f}")
    return ", ".join(parts)


def _encode_pixels(
    pixels: np.ndarray, bits: BitDepth, path: Path, measurement: Measurement
) -> dict[Path, bytes]:
    if measurement.is_stack and path.suffix.lower() in image_encoding.STACK_SUFFIXES:
        is_video = measurement.channel_type == "frames"
        return encode_stack(pixels, path, is_video, measurement.wavelengths)
    return {path: image_encoding.encode_image(pixels, bits, path)}


@dataclass(frozen=True)
class FileReconstructor:
    """The options of `dmpcs reconstruct`, applied to one group of files at a time."""

    config: ReconstructionConfig
    device: str
    sensing: SensingConfig | None
    """How to sense the inputs, if they are images."""
    references: ReferenceIndex | None
    html_report: Path | None
    is_output_explicit: bool
    """Whether the user chose the output's file name, so that its suffix must not change."""
    skip_existing: bool
    overwrite: bool
    metrics: list[dict[str, float]] = field(default_factory=list)
    """The PSNR and SSIM of each file written, in the form that `run_tasks` summarizes."""
    std_outputs: dict[Path, Path] = field(default_factory=dict)
    """With `--uncertainty`, the path of each source's standard deviation."""

    def is_done(self, task: FileTask) -> bool:
        """Return whether `--skip-existing` applies: the requested format is up to date."""
        std_output = self.std_outputs.get(task.source)
        if not self.skip_existing or (
            std_output and not replace(task, output=std_output).is_up_to_date()
        ):
            return False
        if task.is_up_to_date():
            return True
        stack_task = replace(task, output=task.output.with_suffix(".npy"))
        if self.sensing or not stack_task.is_up_to_date():
            return False
        try:
            return self._select_output(task, load(task.source)) == stack_task.output
        except DmpcsError:
            return False  # Processing the task reports the error.

    def _select_output(self, task: FileTask, measurement: Measurement) -> Path:
        """A stack, which PNG cannot store, defaults to .npy."""
        is_default_format = not self.is_output_explicit and task.output.suffix == ".png"
        if is_default_format and measurement.is_stack:
            return task.output.with_suffix(".npy")
        return task.output

    def _read_request(self, source: Path, reference_path: Path | None) -> ReconstructionRequest:
        is_archive, reference = zipfile.is_zipfile(source), None
        if self.sensing:
            if is_archive:
                raise DmpcsError(f"{source} is not an image: a measurement file accepts no --rate")
            image = read_image_or_stack(source, self.sensing.channels)
            measurement, reference = self.sensing.simulate_measurement(image), image.pixels
        elif source.suffix.lower() in images.INPUT_SUFFIXES and source.is_file() and not is_archive:
            raise DmpcsError(f"{source} is not a measurement file: an image requires --rate")
        else:
            measurement = load(source)
        if reference_path:
            reference = read_image_or_stack(reference_path, measurement.channel_type).pixels
        return ReconstructionRequest(measurement, reference)

    def _prepare_task(self, task: FileTask) -> tuple[ReconstructionRequest, Path]:
        """Read the input and validate the outputs. Return the request and the image's path."""
        reference_path = self.references.find_reference(task.source) if self.references else None
        request = self._read_request(task.source, reference_path)
        output = self._select_output(task, request.measurement)
        image_encoding.check_suffix(output, request.measurement.shape, request.measurement.is_stack)
        option_files = self.sensing.files if self.sensing else []
        inputs = filter(None, [task.source, reference_path, *self.config.weights, *option_files])
        outputs = [*list_output_paths(output), output.with_suffix(".json"), self.html_report]
        if std_output := self.std_outputs.get(task.source):
            image_encoding.check_float_suffix(std_output, request.measurement.is_stack)
            outputs += list_output_paths(std_output)
        check_outputs(filter(None, outputs), self.overwrite, inputs)
        return request, output

    def _write_result(
        self, task: FileTask, request: ReconstructionRequest, result: Result, output: Path
    ) -> None:
        measurement, report, status = request.measurement, result.report(), _format_result(result)
        image, bits, suffix = result.image, measurement.bits, output.suffix.lower()
        # An animation is for viewing, and a stack often fills little of 0..1, or exceeds it.
        needs_stretch = measurement.own_units or suffix == image_encoding.ANIMATION_SUFFIX
        if needs_stretch and (display_range := image_encoding.get_display_range(image, output)):
            black, white = display_range
            image, bits = ((image - black) / (white - black)).clip(0, 1), 8
            report["stretch"] = {"black": black, "white": white}
            status += f", stretched from {black:.4g} (black) to {white:.4g} (white)"
        contents = _encode_pixels(image, bits, output, measurement)
        if result.std is not None:
            contents |= _encode_pixels(result.std, 32, self.std_outputs[task.source], measurement)
        contents[output.with_suffix(".json")] = encode_json(report)
        if self.html_report:
            from dmpcs.reports.image_report import render_image_report
            from dmpcs.reports.stack_report import render_stack_report

            (linear,) = run_requests([request], ReconstructionConfig("linear"), self.device)
            render_report = render_stack_report if measurement.is_stack else render_image_report
            contents[self.html_report] = render_report(task.source.name, request, linear, result)
        write_outputs(contents, self.overwrite)
        if result.psnr is not None and result.ssim is not None:
            self.metrics.append({"mean PSNR {:.2f} dB": result.psnr, "SSIM {:.4f}": result.ssim})
        print_status(f"Wrote {' and '.join(map(str, contents))}: {status}")

    def process_tasks(
        self, tasks: Sequence[FileTask], on_step: ProgressCallback | None = None
    ) -> Iterator[FileTask]:
        """Reconstruct `tasks`, and yield each once its outputs are written.

        A file is read only when its batch starts, so memory does not grow with `len(tasks)`.
        """
        pending: deque[tuple[ReconstructionRequest, Path]] = deque()

        def read_requests() -> Iterator[ReconstructionRequest]:
            for task in tasks:
                pending.append(self._prepare_task(task))
                yield pending[-1][0]

        results = run_requests(read_requests(), self.config, self.device, on_step)
        for task, result in zip(tasks, results, strict=True):
            request, output = pending.popleft()
            self._write_result(task, request, result, output)
            yield task
