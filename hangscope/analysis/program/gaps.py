"""What a report lacks because the program's debug information or source is missing."""

from collections.abc import Iterator

from hangscope.analysis.diagnosis import VariableSummary
from hangscope.analysis.job.wording import listed
from hangscope.analysis.program.program import Program
from hangscope.model.capture import Gap
from hangscope.model.frames.user_code import is_installed, module_name


def debug_info_gaps(program: Program, variables: list[VariableSummary]) -> Iterator[Gap]:
    """Say what a build with debug information would add, for a job in which a cause was found."""
    nodes = program.launch.nodes
    if any("no source lines" in gap.what for node in nodes for gap in node.gaps):
        return
    paths = [path for path in program.paths if not any(frame.line for frame in path)]
    frames = [path[-1] for path in paths if path[-1].module]
    if frames:
        what = f"no source lines or variables: no debug info in {listed(map(module_name, frames))}"
        if all(map(is_installed, frames)):
            yield Gap("", what, "Install its debug symbols, or build it with -g.")
        else:
            yield Gap("", what, "Build with -g, which does not slow the program.")
    is_explained = any(variable.telling not in (None, "counter") for variable in variables)
    if not is_explained and (lost := [v.name for v in program.tested if v.is_lost]):
        yield Gap(
            "", f"optimised out on some ranks: {listed(lost)}", "Build that file with -g -O0."
        )


def missing_source_gaps(program: Program) -> Iterator[Gap]:
    """Name the source files that hold the ranks' places and were not found."""
    missing = {path for node in program.launch.nodes for path in node.missing_sources}
    places = (path[-1] for path in program.paths if not program.source.excerpt(path[-1]))
    if files := [frame.file for frame in places if frame.file and frame.file in missing]:
        what = f"no source text: could not read {listed(files, most=2)}"
        yield Gap("", what, "If it has moved, attach with --source-dir DIR.")
